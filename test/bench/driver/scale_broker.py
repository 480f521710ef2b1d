"""A lone GantryMQ broker, and what the workloads of scale do to it."""

import contextlib
import ctypes
import json
import os
import subprocess
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from driver.scenario import Plan
from driver.system import Figures, System
from driver.systems.gantry import serve_command
from processes.process import Process, RunError, spawn
from processes.program import JOB_TIMEOUT_SECONDS, PROGRAM, gantry

STREAM_MESSAGES = 2_000_000
SMALL_BODY_BYTES = 128

_STREAM_SECONDS = 10
_SETTLING_SECONDS = 20


def tool_path(name: str) -> Path:
    """A program of test/bench/native, which is built beside `gantry`."""
    path = Path(PROGRAM).with_name(name)
    if not path.exists():
        raise RunError(f"{path} is missing. Build the target bench_tools")
    return path


def run_tool(name: str, *arguments: str) -> str:
    command = [str(tool_path(name)), *arguments]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=JOB_TIMEOUT_SECONDS, check=False
    )
    if done.returncode != 0:
        raise RunError(f"{' '.join(command)} ended in {done.returncode}\n{done.stderr}")
    return done.stdout


def expect_count(what: str, expected: float, found: float) -> None:
    if found != expected:
        raise RunError(f"expected {expected} {what}, and found {found}")


@dataclass(frozen=True)
class Broker:
    process: Process
    endpoint: str
    directory: Path

    def command(self, *arguments: str) -> str:
        return gantry(*arguments, "-n", self.endpoint, "--timeout=5m")

    def bench(self, verb: str, topic: str, *options: str) -> Figures:
        output = gantry("bench", verb, "-n", self.endpoint, "-t", topic, "--json", *options)
        return {name: value for name, value in json.loads(output).items() if name != "workload"}

    def stream(self, plan: Plan, topic: str, *options: str) -> Figures:
        """One run of the workload `stream`."""
        os.sync()  # Writing back an earlier run's pages must not slow this one.
        limits = f"--messages={plan.count(STREAM_MESSAGES)}", f"--duration={_STREAM_SECONDS}s"
        return self.bench("stream", topic, *limits, *options)

    def fill(self, topic: str, messages: int, *options: str) -> Figures:
        """Stores exactly that many small messages."""
        limits = f"--messages={messages}", "--duration=1h", f"--body-bytes={SMALL_BODY_BYTES}"
        figures = self.bench("stream", topic, *limits, *options)
        expect_count("messages sent", messages, figures["messages"])
        return figures

    def drain(self, topic: str, messages: int) -> Figures:
        figures = self.bench("drain", topic)
        expect_count("messages drained", messages, figures["messages"])
        return figures

    def cpu_seconds(self) -> float:
        """To the nanosecond, whereas /proc counts in steps of 10 ms."""
        clock = ctypes.c_int()
        if ctypes.CDLL(None).clock_getcpuclockid(self.process.pid, ctypes.byref(clock)) != 0:
            raise self.process.failure("exited")
        return time.clock_gettime(clock.value)

    def cpu_percent_over(self, seconds: float) -> float:
        before, start = self.cpu_seconds(), time.monotonic()
        time.sleep(seconds)
        return 100 * (self.cpu_seconds() - before) / (time.monotonic() - start)

    def settle(self, quiet_seconds: float) -> None:
        """Lets background work end. If that never does, the figure that follows shows it."""
        deadline = time.monotonic() + _SETTLING_SECONDS
        while self.cpu_percent_over(quiet_seconds) > 2 and time.monotonic() < deadline:
            pass


@contextlib.contextmanager
def serve(
    directory: Path,
    settings: Mapping[str, str],
    *,
    open_files: int | None = None,
    memory_mib: int | None = None,
) -> Iterator[Broker]:
    """Runs a broker on the data in `directory`. It ends by SIGKILL."""
    limits = [f"--nofile={open_files}:{open_files}"] if open_files else []
    limits += [f"--data={memory_mib << 20}"] if memory_mib else []
    launcher = ["prlimit", *limits] if limits else []
    command = [*launcher, *serve_command(directory / "data", settings)]
    with spawn(command, directory / "server.log") as process:
        broker = Broker(process, process.await_ready(), directory)
        try:
            yield broker
        except RunError as error:
            if process.exit_code() is None:
                raise
            raise process.failure(f"ended in {process.exit_code()}, so that {error}") from error


@contextlib.contextmanager
def empty_broker(
    system: System, settings: Mapping[str, str] | None = None, *, open_files: int | None = None
) -> Iterator[Broker]:
    with (
        system.directory() as directory,
        serve(directory, {**system.settings, **(settings or {})}, open_files=open_files) as broker,
    ):
        yield broker
