"""A quiet client's worst send beside each heavy client, on a broker with little memory."""

import contextlib
import resource
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from driver.scale_broker import Broker, expect_count, serve, tool_path
from driver.scenario import Plan, Sample
from driver.system import Figures, System
from processes.process import Process, spawn
from processes.program import JOB_TIMEOUT_SECONDS, PROGRAM

_MEMORY_MIB = 1024
_OPEN_FILES = 1024
_PAUSE_SECONDS = 0.01
_AFTERMATH_SECONDS = 1


@dataclass
class _Trial:
    """One shape on one data directory."""

    directory: Path
    settings: dict[str, str]
    aftermath_seconds: float
    worst_ms: float = 0
    peak_mib: float = 0

    @contextlib.contextmanager
    def broker(self) -> Iterator[Broker]:
        limits = {"open_files": _OPEN_FILES, "memory_mib": _MEMORY_MIB}
        with serve(self.directory, self.settings, **limits) as broker:
            yield broker
            self.peak_mib = max(self.peak_mib, broker.process.peak_resident_mib())

    @contextlib.contextmanager
    def quiet_client(self, broker: Broker) -> Iterator[None]:
        """Sends throughout the block, and through what the broker does just after it."""
        sending = [PROGRAM, "send", "-t", "quiet", "--json", "--timeout=1m", "-n", broker.endpoint]
        stop = threading.Event()
        with spawn(sending, self.directory / "quiet.log") as sender, ThreadPoolExecutor() as pool:
            _time_send(sender)  # Connects, and creates the topic.
            worst = pool.submit(_worst_send, sender, stop)
            try:
                yield
                time.sleep(self.aftermath_seconds)
            finally:
                stop.set()
            self.worst_ms = worst.result()

    @contextlib.contextmanager
    def prepared(self, broker: Broker, shape: str, count: int) -> Iterator[Process]:
        command = [str(tool_path("heavy")), shape, broker.endpoint, str(count)]
        with spawn(command, self.directory / "heavy.log") as heavy:
            heavy.read_line("prepared", JOB_TIMEOUT_SECONDS)
            yield heavy


def _time_send(sender: Process) -> float:
    begin = time.monotonic()
    sender.write_line("quiet")
    sender.read_line("{", JOB_TIMEOUT_SECONDS)
    return (time.monotonic() - begin) * 1000


def _worst_send(sender: Process, stop: threading.Event) -> float:
    worst = _time_send(sender)
    while not stop.wait(_PAUSE_SECONDS):
        worst = max(worst, _time_send(sender))
    return worst


def _requests(shape: str, trial: _Trial, count: int) -> None:
    with (
        trial.broker() as broker,
        trial.prepared(broker, shape, count) as heavy,
        trial.quiet_client(broker),
    ):
        heavy.write_line("")
        heavy.read_line("done", JOB_TIMEOUT_SECONDS)


def _common_key(trial: _Trial, count: int) -> None:
    with trial.broker() as broker, trial.prepared(broker, "common_key", count):
        listing = [PROGRAM, "query", "-t", "heavy", "-k", "common", "-n", broker.endpoint, "--json"]
        listed = trial.directory / "listed"
        with trial.quiet_client(broker), listed.open("wb") as output:
            subprocess.run(listing, stdout=output, timeout=JOB_TIMEOUT_SECONDS, check=False)
        expect_count("messages listed", count, listed.read_bytes().count(b"\n"))


def _rebuild(trial: _Trial, count: int) -> None:
    """A broker takes no send while it rebuilds its views, so the client starts after that."""
    with trial.broker() as broker, trial.prepared(broker, "pending_timers", count):
        pass
    shutil.rmtree(trial.directory / "data/views")
    with trial.broker() as broker, trial.quiet_client(broker):
        pass


def _idle_connections(trial: _Trial, count: int) -> None:
    """Opens that many to each port and says nothing, while the log starts new segments."""
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with trial.broker() as broker, contextlib.ExitStack() as idle, trial.quiet_client(broker):
        http = broker.process.await_logged(r"the console is at http://([\d.:]+)/")
        for address in [broker.endpoint, http] * count:
            host, port = address.split(":")
            connection = idle.enter_context(socket.socket())
            connection.settimeout(0.02)
            connection.connect_ex((host, int(port)))
        broker.fill("heavy", 20 * count)


@dataclass(frozen=True)
class _Shape:
    run: Callable[[_Trial, int], None]
    size: int
    settings: dict[str, str] = field(default_factory=dict)


def _of_requests(shape: str, size: int, **settings: str) -> dict[str, _Shape]:
    return {shape: _Shape(partial(_requests, shape), size, settings)}


_SHAPES = {
    **_of_requests("tiny_messages", 10),
    **_of_requests("slow_filter", 1000),
    **_of_requests("mass_expiry", 300, mappedFileSizeCommitLog="65536"),
    "idle_connections": _Shape(_idle_connections, 1500, {"mappedFileSizeCommitLog": "1048576"}),
    **_of_requests("orderly_groups", 40),
    "rebuild": _Shape(_rebuild, 2_000_000),
    **_of_requests("past_timers", 100_000),
    "common_key": _Shape(_common_key, 1_000_000),
    **_of_requests("large_leases", 300),
    **_of_requests("passing_groups", 5000),
}

FIGURES = (*(f"{shape}_ms" for shape in _SHAPES), "peak_resident_mib")


def measure_stalls(system: System, plan: Plan) -> Iterator[Sample]:
    for number in range(plan.runs):
        figures: Figures = {}
        for name, shape in _SHAPES.items():
            clock = {"manualClock": str(int(time.time() * 1000))}
            with system.directory() as directory:
                settings = {**system.settings, **clock, **shape.settings}
                trial = _Trial(directory, settings, plan.seconds(_AFTERMATH_SECONDS))
                shape.run(trial, plan.count(shape.size))
            figures[f"{name}_ms"] = trial.worst_ms
            figures[f"{name}_peak_mib"] = trial.peak_mib
        peaks = (figures[f"{name}_peak_mib"] for name in _SHAPES)
        yield Sample("stalls", number, figures | {"peak_resident_mib": max(peaks)})
