"""The command line of `./dev bench`."""

import argparse
import math
import signal
import sys
from collections.abc import Callable, Collection
from pathlib import Path

from driver.chart import chart
from driver.report import tables
from driver.results import Result, load, save
from driver.runner import Runner
from driver.scenario import Plan
from driver.system import BUILD, JVM_WARM_UPS
from driver.systems import SYSTEMS
from driver.workloads import WORKLOADS
from processes.process import RunError


def _names(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.split(",")
        for name in names:
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return list(dict.fromkeys(names))

    return parse


def _setting(text: str) -> tuple[str, str, str]:
    system, _, assignment = text.partition(".")
    key, equals, value = assignment.partition("=")
    if system not in SYSTEMS or not key or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not like gantry.flushDiskType=ASYNC_FLUSH")
    return system, key, value


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench", description="Measures GantryMQ beside its peers, on loopback."
    )
    add = parser.add_argument
    for flag, known in (("--workloads", WORKLOADS), ("--systems", SYSTEMS)):
        add(flag, type=_names(known), default=list(known), help=f"default: {','.join(known)}")
    add("--runs", type=int, default=3, help="measured runs, of which the median counts (3)")
    add("--warm-ups", type=int, help=f"unmeasured runs first (1, or {JVM_WARM_UPS} for a JVM)")
    add("--scale", type=float, default=1, help="multiplies message counts; below 1, durations too")
    add(
        "--set",
        type=_setting,
        action="append",
        default=[],
        metavar="SYSTEM.KEY=VALUE",
        help="overrides a broker setting",
    )
    add("--data", type=Path, default=BUILD, help="a folder on the disk to measure (build/bench)")
    add("--output", type=Path, help="(build/bench/results.json, or none with --from)")
    add("--chart", type=Path, metavar="FILE", help="also draws the main rates, as SVG")
    add(
        "--from",
        dest="saved",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="reports saved results and measures nothing; a later file's replace an earlier one's",
    )
    arguments = parser.parse_args()
    if arguments.runs < 1 or (arguments.warm_ups or 0) < 0 or not 0 < arguments.scale < math.inf:
        parser.error("--runs and --scale must be above 0, and --warm-ups at least 0")
    if not any(set(WORKLOADS[w].systems) & set(arguments.systems) for w in arguments.workloads):
        parser.error("none of these workloads runs on these systems")
    return arguments


def _measure(arguments: argparse.Namespace) -> tuple[list[Result], int]:
    """Returns the results and the exit status. Each result is saved as it comes."""
    systems = {
        name: SYSTEMS[name](
            arguments.data, {k: v for owner, k, v in arguments.set if owner == name}
        )
        for name in arguments.systems
    }
    usual = arguments.warm_ups is None
    warm_ups = JVM_WARM_UPS if usual else arguments.warm_ups
    plan = Plan(frozenset(arguments.workloads), arguments.runs, warm_ups, warm_ups, arguments.scale)
    runner = Runner(systems, plan, own_warm_ups=usual)
    output = arguments.output or BUILD / "results.json"
    results: list[Result] = []
    save(results, output)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that servers and data go too.
    try:
        for result in runner.results():
            results.append(result)
            save(results, output)
    except KeyboardInterrupt:
        return results, 130
    if runner.failures:
        print(f"bench: failed: {'; '.join(runner.failures)}", file=sys.stderr)
    return results, 1 if runner.failures else 0


def _recall(arguments: argparse.Namespace) -> list[Result]:
    results = [
        result
        for result in load(arguments.saved)
        if result.workload in arguments.workloads and result.system in arguments.systems
    ]
    if not results:
        raise RunError("these files hold no result of these workloads and systems")
    if arguments.output:
        save(results, arguments.output)
    return results


def main() -> int:
    arguments = _parse_arguments()
    try:
        results, status = (_recall(arguments), 0) if arguments.saved else _measure(arguments)
        if results:
            print(tables(results))
            if arguments.chart:
                arguments.chart.write_text(chart(results))
    except (RunError, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    return status


if __name__ == "__main__":
    sys.exit(main())
