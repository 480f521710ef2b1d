"""What the machine has to give."""

import os
from pathlib import Path


def heap_mib(memory_share: float) -> int:
    """A peer's heap, as a share of the machine's memory."""
    memory_mib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    return min(8192, int(memory_mib * memory_share))


class StealMeter:
    """Measures the CPU time that a virtual machine's host gave to others."""

    def __init__(self, statistics: Path = Path("/proc/stat")) -> None:
        self._statistics = statistics
        self._ticks = self._read()
        self._percent = 0.0

    def lap(self) -> float:
        """Its share of all CPU time since the last lap, or that lap's if no tick has passed."""
        before, self._ticks = self._ticks, self._read()
        if elapsed := sum(self._ticks) - sum(before):
            self._percent = 100 * (self._ticks[-1] - before[-1]) / elapsed
        return self._percent

    def _read(self) -> list[int]:
        """From user to steal. The guest columns after them are already counted in user."""
        return [int(ticks) for ticks in self._statistics.read_text().split()[1:9]]
