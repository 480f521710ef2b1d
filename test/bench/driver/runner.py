"""Runs each workload on one system after the other, so that the machine's drift cancels out."""

import dataclasses
import subprocess
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator, Mapping

from driver import report
from driver.host import StealMeter
from driver.results import Result
from driver.scenario import Plan, Scenario
from driver.system import Figures, System
from driver.workloads import WORKLOADS
from processes.process import RunError

_TOLERABLE_STEAL_PERCENT = 5


def _say(text: str) -> None:
    print(text, file=sys.stderr)


class Runner:
    """Carries on after a failure, and names each in `failures`."""

    def __init__(self, systems: Mapping[str, System], plan: Plan, own_warm_ups: bool) -> None:
        """With `own_warm_ups`, each system's number of warm-ups replaces the plan's."""
        self._systems = systems
        self._plan = plan
        self._own_warm_ups = own_warm_ups
        self._versions: dict[str, str] = {}
        self.failures: list[str] = []

    def results(self) -> Iterator[Result]:
        wanted = {key: w for key, w in WORKLOADS.items() if key in self._plan.workloads}
        for name, system in self._systems.items():
            if any(name in workload.systems for workload in wanted.values()):
                try:
                    self._versions[name] = system.prepare()
                    _say(self._versions[name])
                except Exception as error:
                    self._fail(f"preparing {name}", error)
        for scenario in dict.fromkeys(workload.scenario for workload in wanted.values()):
            for name in self._versions:
                keys = [
                    k for k, w in wanted.items() if w.scenario == scenario and name in w.systems
                ]
                if keys:
                    yield from self._measure(scenario, keys, name)

    def _measure(self, scenario: Scenario, workloads: list[str], name: str) -> list[Result]:
        system, plan = self._systems[name], self._plan
        if self._own_warm_ups:
            plan = dataclasses.replace(plan, warm_ups=system.warm_ups)
        runs: dict[str, list[Figures]] = defaultdict(list)
        steal = StealMeter()
        try:
            for sample in scenario(system, plan):
                # A scenario that knows when its clock ran has the better figure.
                figures = {"steal_percent": steal.lap()} | sample.figures
                label = "warm-up" if sample.round < 0 else f"run {sample.round + 1}"
                shown = report.describe(sample.workload, figures)
                _say(f"{sample.workload:<20}{name:<10}{label:<9}{shown}")
                if sample.round >= 0 and sample.workload in workloads:
                    runs[sample.workload].append(figures)
                    if (stolen := figures["steal_percent"]) > _TOLERABLE_STEAL_PERCENT:
                        _say(f"bench: warning: the host took {stolen:.0f}% of that run's CPU time")
        except Exception as error:
            runs = {key: measured for key, measured in runs.items() if len(measured) == plan.runs}
            self._fail(f"{', '.join(w for w in workloads if w not in runs)} on {name}", error)
        return [Result(key, name, self._versions[name], measured) for key, measured in runs.items()]

    def _fail(self, what: str, error: Exception) -> None:
        if not isinstance(error, RunError | OSError | subprocess.SubprocessError):
            traceback.print_exception(error)
        _say(f"bench: {what} failed: {error}")
        self.failures.append(what)
