"""A peer's load generator. One warm process serves every run, reading a job a line."""

import contextlib
import dataclasses
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from driver.system import Client, Figures, Job, Server
from processes.process import Process, spawn
from processes.program import JOB_TIMEOUT_SECONDS


class _PeerClient(Client):
    def __init__(self, process: Process) -> None:
        self._process = process

    def run(self, server: Server, job: Job) -> Figures:
        fields = dataclasses.asdict(job) | {"endpoint": server.endpoint}
        if access := server.access:
            fields["plaintext"] = access.certificate is None
            fields |= dataclasses.asdict(access.client) if access.client else {}
        self._process.write_line(json.dumps(fields))
        return dict(json.loads(self._process.read_line("{", JOB_TIMEOUT_SECONDS)))

    def send_one(self, server: Server) -> None:
        self.run(server, Job("first", topic="first", messages=1, body_bytes=5))

    def cpu_seconds(self) -> float:
        return self._process.cpu_seconds()


@contextlib.contextmanager
def peer_client(command: Callable[[Path], Sequence[str | Path]]) -> Iterator[Client]:
    """`command` is given a temporary folder for the generator's own files."""
    with tempfile.TemporaryDirectory(prefix="client-") as name:
        home = Path(name)
        with spawn(command(home), home / "client.log") as process:
            yield _PeerClient(process)
