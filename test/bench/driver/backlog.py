"""What 100 million unread messages do to sends, queries, memory and a restart."""

import contextlib
import json
import os
import shutil
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from driver.scale_broker import STREAM_MESSAGES, Broker, empty_broker, expect_count, serve
from driver.scenario import Plan, Sample
from driver.system import Figures, System
from processes.process import RunError

FIGURES = (
    "backlog_messages",
    "messages_per_second",
    "percent_of_empty",
    "early_query_ms",
    "middle_query_ms",
    "late_query_ms",
    "cold_drain_per_second",
    "alone_p99_ms",
    "beside_drain_p99_ms",
    "restart_seconds",
    "peak_resident_mib",
)

_BACKLOG_MESSAGES = 100_000_000
_RECENT_MESSAGES = 1_000_000
_PACED_PER_SECOND = 2000
_PACED_SECONDS = 3
_TOPIC = "backlog"
# What a message takes in the log and the views, with room for their compaction.
_SMALL_MESSAGE_BYTES = 330
_STREAM_MESSAGE_BYTES = 1230
_SPARE_BYTES = 1 << 30


def _check_disk(directory: Path, plan: Plan) -> None:
    small = plan.count(_BACKLOG_MESSAGES) + plan.runs * plan.count(_RECENT_MESSAGES)
    streamed = len(plan.rounds()) * plan.count(STREAM_MESSAGES)
    needed = small * _SMALL_MESSAGE_BYTES + streamed * _STREAM_MESSAGE_BYTES + _SPARE_BYTES
    if (free := shutil.disk_usage(directory).free) < needed:
        raise RunError(
            f"backlog needs {needed / 1e9:,.1f} GB of disk, and {directory.parent} has "
            f"{free / 1e9:,.1f} GB free. Choose another with --data, or lower --scale"
        )


def _evict(broker: Broker) -> None:
    """Takes the broker's files, and no others, out of the page cache."""
    for folder, _, names in os.walk(broker.directory):
        for name in names:
            # A compaction may have deleted it meanwhile.
            with contextlib.suppress(FileNotFoundError), Path(folder, name).open("rb") as file:
                os.fdatasync(file)  # Dirty pages would stay.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _streams(broker: Broker, plan: Plan) -> list[Figures]:
    return [broker.stream(plan, f"stream{number}") for number in plan.rounds()][-plan.runs :]


def _cold_query_ms(broker: Broker, key: int) -> float:
    """The whole command, its own start included."""
    _evict(broker)
    start = time.monotonic()
    output = broker.command("query", "-t", _TOPIC, "-k", str(key), "--json")
    elapsed = time.monotonic() - start
    if (found := [json.loads(line)["keys"] for line in output.splitlines()]) != [[str(key)]]:
        raise RunError(f"a query for the key {key} found messages with the keys {found}")
    return elapsed * 1000


def _queries(broker: Broker, backlog: int, run: int) -> Figures:
    """Each run asks for other keys, since the broker has a cache of its own."""
    keys = {"early": run, "middle": backlog // 2 + run, "late": backlog - 1 - run}
    return {f"{name}_query_ms": _cold_query_ms(broker, key % backlog) for name, key in keys.items()}


def _paced_p99s(broker: Broker, plan: Plan) -> list[float]:
    pace = f"--rate={_PACED_PER_SECOND}", f"--duration={plan.seconds(_PACED_SECONDS) * 1000:.0f}ms"
    return [broker.bench("latency", "paced", *pace)["latency_p99_ms"] for _ in range(plan.runs)]


def _cold_drain(broker: Broker, plan: Plan, backlog: int) -> list[Figures]:
    """One drain serves all runs of the paced sends."""
    alone = _paced_p99s(broker, plan)
    _evict(broker)
    with ThreadPoolExecutor() as pool:
        beside = pool.submit(_paced_p99s, broker, plan)
        rate = broker.drain(_TOPIC, backlog)["messages_per_second"]
        while not beside.done():  # A small backlog ends before the sends do.
            _evict(broker)
            broker.drain(_TOPIC, backlog)
    return [
        {"cold_drain_per_second": rate, "alone_p99_ms": calm, "beside_drain_p99_ms": busy}
        for calm, busy in zip(alone, beside.result(), strict=True)
    ]


def _expect_stored(broker: Broker, topic: str, messages: int) -> None:
    shown = json.loads(broker.command("topic", "show", topic, "--json"))
    expect_count(f"messages in {topic} after a kill", messages, shown["messages"])


def measure_backlog(system: System, plan: Plan) -> Iterator[Sample]:
    """It takes minutes, so each step's first figures are also yielded as a warm-up's."""
    backlog, recent = plan.count(_BACKLOG_MESSAGES), plan.count(_RECENT_MESSAGES)
    runs: list[Figures] = [{"backlog_messages": backlog} for _ in range(plan.runs)]

    def record(step: list[Figures]) -> Sample:
        for run, figures in zip(runs, step, strict=True):
            run.update(figures)
        return Sample("backlog", -1, step[0])

    with system.directory() as directory:
        _check_disk(directory, plan)
        with empty_broker(system) as broker:
            empty = statistics.median(run["messages_per_second"] for run in _streams(broker, plan))
        with serve(directory, system.settings) as broker:
            loaded = broker.fill(_TOPIC, backlog)["messages_per_second"]
            load_peak = broker.process.peak_resident_mib()
            streams = _streams(broker, plan)
            for figures in streams:
                figures["load_per_second"] = loaded
                figures["load_peak_resident_mib"] = load_peak
                figures["empty_messages_per_second"] = empty
                figures["percent_of_empty"] = 100 * figures["messages_per_second"] / empty
            yield record(streams)
            broker.settle(plan.seconds(1))
            yield record([_queries(broker, backlog, run) for run in range(plan.runs)])
            yield record(_cold_drain(broker, plan, backlog))
            broker.fill("recent", recent)
            peak = broker.process.peak_resident_mib()
        for number, run in enumerate(runs, 1):
            start = time.monotonic()
            with serve(directory, system.settings) as broker:
                run["restart_seconds"] = time.monotonic() - start
                _expect_stored(broker, _TOPIC, backlog)
                _expect_stored(broker, "recent", number * recent)
                if number < plan.runs:
                    broker.fill("recent", recent)
                peak = max(peak, broker.process.peak_resident_mib())
    for number, run in enumerate(runs):
        yield Sample("backlog", number, run | {"peak_resident_mib": peak})
