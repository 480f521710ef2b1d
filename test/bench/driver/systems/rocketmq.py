"""Apache RocketMQ from Maven Central, loaded through its Java remoting client."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from driver.java_client import java_peer
from driver.peer_client import peer_client
from driver.system import (
    CLIENT_MEMORY_SHARE,
    JVM_WARM_UPS,
    SERVER_MEMORY_SHARE,
    Client,
    Job,
    Profile,
    RocketMqLike,
    Server,
)
from processes.process import Process, RunError, spawn

_PEER = java_peer("rocketmq")

_PLACEMENT = {
    "brokerName": "broker-a",
    "bindAddress": "127.0.0.1",
    "brokerIP1": "127.0.0.1",
    "brokerIP2": "127.0.0.1",
    "listenPort": "0",
}

# docs/performance.md gives the reason for each.
_TUNING = {
    "useEpollNativeSelector": "true",
    "serverNettyWorkerGroupEnable": "false",
    "brokerFastFailureEnable": "false",
    "osPageCacheBusyTimeOutMills": "60000",
    "enablePropertyFilter": "true",
    "syncFlushTimeout": "60000",
    "maxTransferCountOnMessageInMemory": "1024",
    "maxTransferCountOnMessageInDisk": "1024",
    "maxTransferBytesOnMessageInMemory": str(4 << 20),
    "maxTransferBytesOnMessageInDisk": str(4 << 20),
}

# A SYNC_MASTER waits for no slave unless inSyncReplicas says so.
_REPLICATION = {
    "totalReplicas": "2",
    "inSyncReplicas": "2",
    "slaveTimeout": "60000",
    "haTransferBatchSize": str(1 << 20),
}

_OPENED_PACKAGES = ("java.lang", "java.nio", "jdk.internal.misc", "jdk.internal.ref", "sun.nio.ch")


def build() -> None:
    """Resolves RocketMQ's jars and compiles the launchers and load generator, failing on lint."""
    _PEER.build()


def administer(server: Server, op: str, **fields: object) -> int:
    """Runs a command of Proxy.java in a server that serves the official clients."""
    server.process.write_line(json.dumps({"op": op, **fields}))
    return int(server.process.read_line("done ", timeout=120).split()[1])


def _java(main: str, directory: Path, memory_share: float, *, reserve: bool) -> list[str]:
    options = [
        "-Drocketmq.serialize.type=ROCKETMQ",
        f"-Drocketmq.home.dir={directory}",
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED_PACKAGES),
    ]
    return _PEER.command(f"gantry.bench.{main}", directory, memory_share, reserve, options)


class RocketMq(RocketMqLike):
    title = "RocketMQ"
    warm_ups = JVM_WARM_UPS

    def prepare(self) -> str:
        build()
        return f"Apache RocketMQ {_PEER.version_of('rocketmq-broker')}"

    def client(self) -> contextlib.AbstractContextManager[Client]:
        return peer_client(lambda home: _java("Load", home, CLIENT_MEMORY_SHARE, reserve=True))

    def create_topic(self, server: Server, name: str, queues: int) -> None:
        administer(server, "topic", name=name, type="NORMAL", queues=queues)

    def count_messages(self, server: Server, topic: str) -> int:
        return administer(server, "count", name=topic)

    @contextlib.contextmanager
    def replicated_server(self, profile: Profile) -> Iterator[Server]:
        with contextlib.ExitStack() as stack:

            def start(main: str, *arguments: str, **role: str) -> Process:
                directory = stack.enter_context(self.directory())
                command = self._command(main, directory, profile, _REPLICATION | role)
                log = directory / f"{main.lower()}.log"
                return stack.enter_context(spawn([*command, *arguments], log))

            master = start("Server", brokerRole="SYNC_MASTER")
            endpoint = master.await_ready()
            slave = start("Slave", endpoint, brokerRole="SLAVE", brokerId="1")
            slave.await_ready()
            yield Server(endpoint, master, slave)

    def check_slave(self, server: Server, job: Job, messages: int) -> None:
        assert server.slave is not None
        server.slave.write_line(f"{job.topic} {job.queues} {messages}")
        held = int(server.slave.read_line("holds ", timeout=180).split()[1])
        if held != messages:
            raise RunError(f"the slave holds {held} of {messages} messages")

    def _server_command(self, directory: Path, profile: Profile) -> Sequence[str | Path]:
        return self._command("Server", directory, profile, {})

    def _official_command(self, directory: Path, profile: Profile) -> Sequence[str | Path]:
        return self._command("Proxy", directory, profile, {})

    def _command(
        self, main: str, directory: Path, profile: Profile, role: dict[str, str]
    ) -> Sequence[str | Path]:
        flush = "SYNC_FLUSH" if profile is Profile.SYNC_FLUSH else "ASYNC_FLUSH"
        settings = {**_TUNING, "flushDiskType": flush, **role, **self.settings, **_PLACEMENT}
        configuration = directory / "broker.conf"
        configuration.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        java = _java(main, directory, SERVER_MEMORY_SHARE, reserve=profile is not Profile.SMALL)
        return [*java, configuration]
