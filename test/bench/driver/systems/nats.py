"""NATS JetStream, built from its Go module, loaded through nats.go."""

import contextlib
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from driver.host import heap_mib
from driver.peer_client import peer_client
from driver.system import (
    BUILD,
    CLIENT_MEMORY_SHARE,
    PEERS,
    SERVER_MEMORY_SHARE,
    Client,
    Profile,
    System,
)
from processes.process import Process, with_environment

_TOOLCHAIN = "go1.27.3"  # Any Go from 1.21 on fetches it.
_SERVER = BUILD / "nats/nats-server"
_LOAD = BUILD / "nats/nats-load"


def _with_heap(memory_share: float, command: Sequence[str | Path]) -> list[str | Path]:
    """Has Go collect garbage seldom, within a JVM peer's heap."""
    return with_environment({"GOGC": "800", "GOMEMLIMIT": f"{heap_mib(memory_share)}MiB"}, command)


class Nats(System):
    title = "NATS"

    def prepare(self) -> str:
        go = ["go", "build", "-o", f"{_SERVER.parent}/", "github.com/nats-io/nats-server/v2", "."]
        pinned = with_environment({"GOTOOLCHAIN": _TOOLCHAIN}, go)
        subprocess.run(pinned, cwd=PEERS / "nats", stdout=sys.stderr, check=True)
        version = subprocess.check_output([_SERVER, "--version"], text=True).split()[-1]
        return f"NATS JetStream {version.removeprefix('v')} on {_TOOLCHAIN}"

    def client(self) -> contextlib.AbstractContextManager[Client]:
        return peer_client(lambda _: _with_heap(CLIENT_MEMORY_SHARE, [_LOAD]))

    def _server_command(self, directory: Path, profile: Profile) -> Sequence[str | Path]:
        # By default it abandons a publisher's batch when the disk stalls for 10 s.
        jetstream = {"store_dir": str(directory), "limits": {"batch": {"timeout": "60s"}}}
        placement = {"listen": '"127.0.0.1:-1"', "jetstream": json.dumps(jetstream)}
        settings = {**self.settings, **placement}
        configuration = directory / "nats.conf"
        configuration.write_text("".join(f"{key}: {value}\n" for key, value in settings.items()))
        command: list[str | Path] = [_SERVER, "--config", configuration]
        return command if profile is Profile.SMALL else _with_heap(SERVER_MEMORY_SHARE, command)

    def _await_ready(self, process: Process) -> str:
        return process.await_logged(r"Listening for client connections on (\S+)\n")
