"""What was measured, and the JSON files that keep it."""

import json
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from driver.system import Figures
from driver.systems import SYSTEMS
from driver.workloads import WORKLOADS
from processes.process import RunError

# Every result has these fields. One that a workload does not measure is null.
_COMMON_FIELDS = (
    "messages_per_second",
    "latency_p50_ms",
    "latency_p99_ms",
    "latency_p999_ms",
    "cpu_seconds_per_million",
    "peak_resident_mib",
)


@dataclass(frozen=True)
class Result:
    workload: str
    system: str
    version: str
    runs: Sequence[Figures]

    def median(self, figure: str) -> float:
        return statistics.median(run[figure] for run in self.runs)

    def to_json(self) -> dict[str, object]:
        return {
            "workload": self.workload,
            "system": self.system,
            "version": self.version,
            **dict.fromkeys(_COMMON_FIELDS),
            **{figure: self.median(figure) for figure in self.runs[0]},
            "runs": self.runs,
        }


def save(results: Iterable[Result], file: Path) -> None:
    text = json.dumps([result.to_json() for result in results], indent=2)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text + "\n")


def load(files: Iterable[Path]) -> list[Result]:
    """A later file's result replaces an earlier one's for the same workload and system."""
    return list({(r.workload, r.system): r for file in files for r in _read(file)}.values())


def _read(file: Path) -> list[Result]:
    try:
        rows = json.loads(file.read_text())
        results = [Result(r["workload"], r["system"], r["version"], r["runs"]) for r in rows]
        for result in results:
            if result.workload not in WORKLOADS or result.system not in SYSTEMS:
                raise RunError(f"{file}: there is no {result.workload} on {result.system}")
            for figure in WORKLOADS[result.workload].headline:
                float(result.median(figure))
    except (ValueError, LookupError, TypeError) as error:
        raise RunError(f"{file} does not hold results of ./dev bench: {error!r}") from error
    return results
