"""How long writes pause when an elected master is lost or hands over, timed with `gantry send`."""

import json
import signal
import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

from driver.system import Figures
from processes.cluster import PATIENCE_SECONDS, Cluster
from processes.process import Process, RunError, spawn
from processes.program import PROGRAM, gantry

FIGURES = (
    "kill_gap_ms",
    "freeze_gap_ms",
    "transfer_gap_ms",
    "stop_gap_ms",
    "fault_errors",
    "planned_errors",
)

_TOPIC = "failover"
# So many acknowledgements in a row show that writes flow.
_STEADY_SENDS = 200


class _Writer:
    """Sends numbers one at a time, with the default timeout, and carries on after a failure."""

    def __init__(self, cluster: Cluster, log: Path) -> None:
        self._cluster = cluster
        self._log = log
        self._sender = self._start()
        self._next = 0
        self._acknowledged: list[str] = []

    def _start(self) -> Process:
        command = [PROGRAM, "send", "-n", self._cluster.endpoint, "-t", _TOPIC, "--json"]
        return self._cluster.enter_context(spawn(command, self._log))

    def _send(self) -> bool:
        self._next += 1
        self._sender.write_line(str(self._next))
        try:
            self._sender.read_line("{", PATIENCE_SECONDS)
        except RunError:  # `gantry send` exits at its first failure.
            self._sender.kill()
            self._sender = self._start()
            return False
        self._acknowledged.append(str(self._next))
        return True

    def send_through(self, is_over: Callable[[], bool] = lambda: True) -> tuple[float, int]:
        """Sends until writes flow after `is_over()`. Returns the longest gap, and the failures."""
        start = last = time.monotonic()
        longest, failures, steady = 0.0, 0, 0
        while steady < _STEADY_SENDS:
            if time.monotonic() - start > PATIENCE_SECONDS:
                raise self._sender.failure(f"did not settle in {PATIENCE_SECONDS} s")
            if not self._send():
                failures, steady = failures + 1, 0
                continue
            now = time.monotonic()
            longest, last = max(longest, now - last), now
            steady += is_over()
        return longest * 1000, failures

    def check_stored(self) -> None:
        found = gantry("query", "-n", self._cluster.endpoint, "-t", _TOPIC, "--since=1d", "--json")
        copies = Counter(json.loads(line)["body"] for line in found.splitlines())
        for body in self._acknowledged:
            if copies[body] != 1:
                raise RunError(f"acknowledged message {body} is stored {copies[body]} times")


def _through_signal(cluster: Cluster, writer: _Writer, number: int) -> tuple[float, int]:
    master = cluster.await_in_sync()
    writer.send_through()
    master.process.signal(number)
    outcome = writer.send_through(
        lambda: number == signal.SIGSTOP or master.process.exit_code() is not None
    )
    cluster.restart(master)
    return outcome


def _through_transfer(cluster: Cluster, writer: _Writer, log: Path) -> tuple[float, int]:
    cluster.await_in_sync()
    writer.send_through()
    with spawn([PROGRAM, "cluster", "transfer", "-n", cluster.endpoint], log) as transfer:
        outcome = writer.send_through(lambda: transfer.exit_code() is not None)
        if transfer.exit_code() != 0:
            raise transfer.failure("failed")
    return outcome


def measure_failover(directory: Path, settings: Mapping[str, str]) -> Figures:
    with Cluster(directory, settings) as cluster:
        cluster.add_elected_replicas(3)
        cluster.await_in_sync()
        writer = _Writer(cluster, directory / "send.log")
        kill_ms, kill_errors = _through_signal(cluster, writer, signal.SIGKILL)
        freeze_ms, freeze_errors = _through_signal(cluster, writer, signal.SIGSTOP)
        transfer_ms, transfer_errors = _through_transfer(
            cluster, writer, directory / "transfer.log"
        )
        stop_ms, stop_errors = _through_signal(cluster, writer, signal.SIGTERM)
        master = cluster.await_in_sync()
        writer.check_stored()
        return {
            "kill_gap_ms": kill_ms,
            "freeze_gap_ms": freeze_ms,
            "transfer_gap_ms": transfer_ms,
            "stop_gap_ms": stop_ms,
            "fault_errors": kill_errors + freeze_errors,
            "planned_errors": transfer_errors + stop_errors,
            "peak_resident_mib": master.process.peak_resident_mib(),
        }
