"""What a workload needs from a messaging system."""

import contextlib
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from processes.process import Process, spawn, with_environment
from processes.program import ROOT

BUILD = ROOT / "build" / "bench"
PEERS = ROOT / "test" / "bench" / "peers"
SERVER_MEMORY_SHARE = 1 / 6
CLIENT_MEMORY_SHARE = 1 / 12
# On two cores, the JIT compiler needs about 30 s of load. The median drops a slow first run.
JVM_WARM_UPS = 3

Figures = dict[str, float]


class Profile(Enum):
    """How a server is set up."""

    DEFAULT_FLUSH = auto()  # Tuned for speed, with the system's own default durability.
    SYNC_FLUSH = auto()  # Tuned for speed; a send is synced before it is acknowledged.
    SMALL = auto()  # Reserves no memory ahead of need.


@dataclass(frozen=True)
class Job:
    """One run of a load generator. Sending stops at `messages` or after `seconds`."""

    workload: str
    topic: str
    messages: int
    seconds: float = 10
    body_bytes: int = 1024
    queues: int = 8
    threads: int = 64
    pending: int = 0
    amounts: bool = False  # Whether message n has the property `amount`, of n mod 100.


@dataclass(frozen=True)
class Account:
    access_key: str
    secret_key: str

    def environment(self) -> dict[str, str]:
        return {"GANTRY_ACCESS_KEY": self.access_key, "GANTRY_SECRET_KEY": self.secret_key}


@dataclass(frozen=True)
class Access:
    """How clients get into a server."""

    client: Account | None = None
    admin: Account | None = None
    certificate: Path | None = None  # To trust. Without one, clients use plaintext.


@dataclass(frozen=True)
class Server:
    endpoint: str
    process: Process
    slave: Process | None = None
    access: Access | None = None  # Without it, each client does as it does by default.

    def cpu_seconds(self) -> float:
        return sum(process.cpu_seconds() for process in (self.process, self.slave) if process)


class Client(ABC):
    """A load generator. It raises RunError unless the broker's counts match its own."""

    @abstractmethod
    def run(self, server: Server, job: Job) -> Figures:
        """Returns the fields of `gantry bench --json`."""

    @abstractmethod
    def send_one(self, server: Server) -> None:
        """Returns once a message to a new topic is acknowledged."""

    @abstractmethod
    def cpu_seconds(self) -> float:
        """The CPU time used so far."""


class System(ABC):
    """A broker and its best client. `settings` override the broker's own."""

    title: str
    # How many unmeasured runs it takes to reach full speed.
    warm_ups = 1

    def __init__(self, scratch: Path, settings: Mapping[str, str]) -> None:
        self._scratch = scratch
        self.settings = settings

    @abstractmethod
    def prepare(self) -> str:
        """Fetches and builds what is missing, and returns the name and version."""

    @abstractmethod
    def client(self) -> contextlib.AbstractContextManager[Client]: ...

    @abstractmethod
    def _server_command(self, directory: Path, profile: Profile) -> Sequence[str | Path]:
        """A command that listens on loopback alone."""

    def _await_ready(self, process: Process) -> str:
        """Returns the server's address, once it listens."""
        return process.await_ready()

    def server(
        self, profile: Profile, *, environment: Mapping[str, str] | None = None
    ) -> contextlib.AbstractContextManager[Server]:
        """Runs an empty broker on a free port, and deletes its data afterwards."""
        return self._serve(self._server_command, profile, environment)

    @contextlib.contextmanager
    def directory(self) -> Iterator[Path]:
        self._scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="data-", dir=self._scratch) as name:
            yield Path(name).resolve()

    @contextlib.contextmanager
    def _serve(
        self,
        command_for: Callable[[Path, Profile], Sequence[str | Path]],
        profile: Profile,
        environment: Mapping[str, str] | None,
    ) -> Iterator[Server]:
        with self.directory() as directory:
            command = with_environment(environment or {}, command_for(directory, profile))
            with spawn(command, directory / "server.log") as process:
                yield Server(self._await_ready(process), process)


class RocketMqLike(System):
    """A system that also serves RocketMQ's official gRPC clients, and has masters and slaves."""

    @abstractmethod
    def create_topic(self, server: Server, name: str, queues: int) -> None:
        """For the official clients, which have no administration calls."""

    @abstractmethod
    def count_messages(self, server: Server, topic: str) -> int:
        """Likewise."""

    @abstractmethod
    def replicated_server(self, profile: Profile) -> contextlib.AbstractContextManager[Server]:
        """Like server(), for a master that acknowledges only what its slave has too."""

    @abstractmethod
    def check_slave(self, server: Server, job: Job, messages: int) -> None:
        """Raises RunError unless the slave holds the `messages` that `job` has stored."""

    def _official_command(self, directory: Path, profile: Profile) -> Sequence[str | Path]:
        """By default the official clients use the same port as the others."""
        return self._server_command(directory, profile)

    def server(
        self,
        profile: Profile,
        *,
        environment: Mapping[str, str] | None = None,
        official: bool = False,
    ) -> contextlib.AbstractContextManager[Server]:
        """With `official`, the endpoint is the one for RocketMQ's official gRPC clients."""
        command_for = self._official_command if official else self._server_command
        return self._serve(command_for, profile, environment)
