"""Puts results into words and Markdown tables."""

import re
from collections.abc import Sequence

from driver.results import Result
from driver.system import Figures
from driver.systems import SYSTEMS
from driver.workloads import WORKLOADS

OURS = "gantry"

_LABELS = {
    "messages_per_second": "messages/s",
    "cpu_seconds_per_million": "CPU s per million",
    "latency_p50_ms": "p50, ms",
    "latency_p99_ms": "p99, ms",
    "start_seconds": "start to first send, s",
    "idle_resident_mib": "idle memory, MiB",
    "peak_resident_mib": "peak memory, MiB",
    "pending": "pending",
    "takeover_ms": "killed member, ms",
    "handover_ms": "ordered handover, ms",
    "resume_ms": "broker's return, ms",
    "kill_gap_ms": "gap after a kill, ms",
    "freeze_gap_ms": "gap after a freeze, ms",
    "transfer_gap_ms": "gap in a transfer, ms",
    "stop_gap_ms": "gap after SIGTERM, ms",
    "fault_errors": "failed sends, kill and freeze",
    "planned_errors": "failed sends, transfer and SIGTERM",
    "scheduled_per_second": "scheduled/s",
    "rate_percent": "rate, % of unprotected",
    "cpu_percent": "CPU, % of unprotected",
    "alone_p99_ms": "p99 alone, ms",
    "p99_ratio": "p99 over p99 alone",
    "flood_messages_per_second": "flood admitted/s",
    "bare_messages_per_second": "bare gRPC, messages/s",
    "percent_of_bare": "rate, % of bare gRPC",
    "over_8_queues_per_second": "over 8 queues, messages/s",
    "percent_of_8_queues": "rate, % of 8 queues",
    "idle_cpu_percent": "idle CPU, %",
    "percent_of_empty": "rate, % of an empty broker",
    "early_query_ms": "early query, ms",
    "middle_query_ms": "middle query, ms",
    "late_query_ms": "late query, ms",
    "cold_drain_per_second": "cold drain, messages/s",
    "beside_drain_p99_ms": "p99 beside the drain, ms",
    "restart_seconds": "restart, s",
    "ready_ms": "ready, ms",
    "timer_ms": "a timer of 30 minutes, ms",
    "retries_ms": "16 retries, ms",
    "restart_ms": "restart and reconnection, ms",
    "cpu_us_each": "CPU µs each",
    "cpu_us_each_at_a_tenth": "CPU µs each, at a tenth",
    "peak_mib_at_a_tenth": "peak memory at a tenth, MiB",
}


def _label(figure: str) -> str:
    return _LABELS.get(figure, re.sub(r" ms$", ", ms", figure.replace("_", " ")))


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def describe(workload: str, figures: Figures) -> str:
    """One run's headline figures on a line."""
    shown = [figure for figure in WORKLOADS[workload].headline if figure in figures]
    return "; ".join(f"{_label(figure)} {number(figures[figure])}" for figure in shown)


def _lead(figure: str, ours: Result | None, peer: Result | None) -> str:
    """How many times better our median is. Below 1, the peer is ahead."""
    if ours is None or peer is None:
        return ""
    more, less = (ours, peer) if figure.endswith("per_second") else (peer, ours)
    return f"{more.median(figure) / less.median(figure):.2f}×" if less.median(figure) else ""


def tables(results: Sequence[Result]) -> str:
    """One for the workloads that have peers, and one for those that GantryMQ runs alone."""
    compared = [r for r in results if WORKLOADS[r.workload].systems != (OURS,)]
    alone = [r for r in results if r not in compared]
    return "\n\n".join(_table(part) for part in (compared, alone) if part)


def _table(results: Sequence[Result]) -> str:
    found = {(result.workload, result.system): result for result in results}
    systems = [system for system in SYSTEMS if any(r.system == system for r in results)]
    peers = [system for system in systems if system != OURS] if OURS in systems else []
    headings = [SYSTEMS[system].title for system in systems]
    headings += [f"Lead over {SYSTEMS[peer].title}" for peer in peers]
    rows = [["Workload", "Figure", *headings], ["---", "---", *["---:"] * len(headings)]]
    for name, workload in WORKLOADS.items():
        measured = {system: found.get((name, system)) for system in systems}
        if not any(measured.values()):
            continue
        for figure in workload.headline:
            medians = [number(r.median(figure)) if r else "" for r in measured.values()]
            leads = [_lead(figure, measured[OURS], measured[peer]) for peer in peers]
            rows.append([f"`{name}`", _label(figure), *medians, *leads])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        f"| {' | '.join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))} |"
        for row in rows
    )
