"""Child processes that talk in lines, and what Linux says they cost."""

import contextlib
import os
import re
import select
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

_START_SECONDS = 120


class RunError(Exception):
    """A process, or the job that it was started for, has failed."""


class Process:
    """A running child. Its standard error goes to a log file."""

    def __init__(self, child: "subprocess.Popen[bytes]", log: Path) -> None:
        assert child.stdin is not None and child.stdout is not None
        self._child = child
        self._input = child.stdin
        self._output = child.stdout
        self._log = log
        self._status = Path(f"/proc/{child.pid}")
        self._unread = b""

    @property
    def pid(self) -> int:
        return self._child.pid

    def exit_code(self) -> int | None:
        """None while it runs."""
        return self._child.poll()

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    def write_line(self, line: str) -> None:
        self._input.write(line.encode() + b"\n")

    def read_line(self, prefix: str, timeout: float) -> str:
        """Returns the next line of output that starts with `prefix`."""
        deadline = time.monotonic() + timeout
        while True:
            while b"\n" in self._unread:
                line, self._unread = self._unread.split(b"\n", 1)
                if line.startswith(prefix.encode()):
                    return line.decode()
            if not select.select([self._output], [], [], max(0, deadline - time.monotonic()))[0]:
                raise self.failure(f"gave no answer in {timeout:g} s")
            chunk = self._output.read(65536)
            if not chunk:
                raise self.failure("exited")
            self._unread += chunk

    def failure(self, what: str) -> RunError:
        """An error that ends with the last lines of its log."""
        tail = self._log.read_text(errors="replace").splitlines()[-30:]
        return RunError("\n".join([f"{self._log.stem} {what}", *tail]))

    def await_ready(self) -> str:
        """Returns the address on which a server has begun to listen."""
        return self.read_line("ready on ", _START_SECONDS).split()[2]

    def await_logged(self, pattern: str) -> str:
        """Returns the first group of `pattern`, once that is found in its log."""
        deadline = time.monotonic() + _START_SECONDS
        while not (found := re.search(pattern, self._log.read_text(errors="replace"))):
            if self.exit_code() is not None or time.monotonic() > deadline:
                raise self.failure("did not start")
            time.sleep(0.001)
        return found[1]

    def cpu_seconds(self) -> float:
        fields = (self._status / "stat").read_text().rpartition(")")[2].split()
        user, system = fields[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def resident_mib(self) -> float:
        return self._memory_mib("VmRSS")

    def peak_resident_mib(self) -> float:
        return self._memory_mib("VmHWM")

    def _memory_mib(self, field: str) -> float:
        for line in (self._status / "status").read_text().splitlines():
            if line.startswith(field):
                return int(line.split()[1]) / 1024
        raise self.failure("exited")


def with_environment(
    variables: Mapping[str, str], command: Sequence[str | Path]
) -> list[str | Path]:
    assignments = [f"{name}={value}" for name, value in variables.items()]
    return ["env", *assignments, *command] if variables else list(command)


@contextlib.contextmanager
def spawn(command: Sequence[str | Path], log: Path) -> Iterator[Process]:
    """Runs `command` until the block ends. It is then killed: its data is never used again."""
    with (
        log.open("ab") as errors,
        subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors
        ) as child,
    ):
        try:
            yield Process(child, log)
        finally:
            child.kill()
