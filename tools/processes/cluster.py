"""A GantryMQ name server and one broker group on loopback, with an etcd if the group elects."""

import contextlib
import http.client
import json
import socket
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from processes.process import Process, RunError, spawn
from processes.program import PROGRAM, gantry

PATIENCE_SECONDS = 60
_ANY_PORT = "127.0.0.1:0"

Reports = list[dict[str, Any]]


def free_addresses(count: int) -> list[str]:
    """For servers that cannot choose a port themselves."""
    with contextlib.ExitStack() as stack:
        bound = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in bound]


def show_replicas(endpoint: str) -> Reports:
    """The objects of `gantry cluster show`, the master first."""
    return list(map(json.loads, gantry("cluster", "show", "-n", endpoint, "--json").splitlines()))


def await_replicas(endpoint: str, what: str, condition: Callable[[Reports], bool]) -> Reports:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            replicas = show_replicas(endpoint)
            if condition(replicas):
                return replicas
            seen = json.dumps(replicas)
        except RunError as error:  # No broker has registered yet.
            seen = str(error)
        if time.monotonic() > deadline:
            raise RunError(f"waited {PATIENCE_SECONDS} s for {what}: {seen}")
        time.sleep(0.05)


def _is_healthy(etcd: str) -> bool:
    with contextlib.closing(http.client.HTTPConnection(etcd, timeout=1)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == http.client.OK
        except (OSError, http.client.HTTPException):
            return False


@dataclass
class Member:
    """One server. It keeps its address when it is started again."""

    name: str
    command: list[str]
    process: Process
    address: str


class Cluster(contextlib.ExitStack):
    """Keeps its data and logs in `directory`. All of it is killed when the block ends.

    The brokers get `settings`. They and the name server get those in `access`.
    """

    def __init__(
        self, directory: Path, settings: Mapping[str, str], access: Mapping[str, str] | None = None
    ) -> None:
        super().__init__()
        self._directory = directory
        self._settings = dict(settings)
        self._access = [f"--set={key}={value}" for key, value in (access or {}).items()]
        self.services: list[Member] = []
        self.replicas: list[Member] = []
        self.endpoint = ""

    def add_elected_replicas(self, count: int) -> None:
        self._settings["etcdEndpoints"] = self._start_etcd()
        for _ in range(count):
            self.add_replica()

    def add_replica(self, **role: str) -> Member:
        if not self.endpoint:
            self.services.append(self._start("namesrv", [PROGRAM, "namesrv"]))
            self.endpoint = self.services[-1].address
        name = f"replica-{len(self.replicas) + 1}"
        command = [PROGRAM, "broker", "-n", self.endpoint, f"--data={self._directory / name}"]
        command += [f"--set={key}={value}" for key, value in (self._settings | role).items()]
        self.replicas.append(self._start(name, command))
        return self.replicas[-1]

    def restart(self, replica: Member) -> None:
        replica.process.kill()
        replica.process = self._start(replica.name, replica.command, replica.address).process

    def await_in_sync(self) -> Member:
        """Waits until every replica is up and in sync, and returns the master."""

        def in_sync(reports: Reports) -> bool:
            well = [r for r in reports if r["in_sync"] and r["reachable"] and not r["trouble"]]
            return len(well) == len(self.replicas)

        master = await_replicas(self.endpoint, "all replicas to be in sync", in_sync)[0]
        return next(replica for replica in self.replicas if replica.address == master["address"])

    def _spawn(self, name: str, command: list[str]) -> Process:
        return self.enter_context(spawn(command, self._directory / f"{name}.log"))

    def _start(self, name: str, command: list[str], address: str = _ANY_PORT) -> Member:
        process = self._spawn(
            name, [*command, *self._access, f"--listen={address}", "--http=127.0.0.1:0"]
        )
        return Member(name, command, process, process.await_ready())

    def _start_etcd(self) -> str:
        address, peer = free_addresses(2)
        command = ["etcd", f"--data-dir={self._directory / 'etcd'}", "--name=only"]
        command += [f"--{flag}-client-urls=http://{address}" for flag in ("listen", "advertise")]
        command += [f"--{flag}-peer-urls=http://{peer}" for flag in ("listen", "initial-advertise")]
        command += [f"--initial-cluster=only=http://{peer}"]
        process = self._spawn("etcd", command)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not _is_healthy(address):
            if process.exit_code() is not None or time.monotonic() > deadline:
                raise process.failure("did not start")
            time.sleep(0.05)
        self.services.append(Member("etcd", command, process, address))
        return address
