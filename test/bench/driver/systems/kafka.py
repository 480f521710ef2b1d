"""Apache Kafka from Maven Central, as one KRaft node, loaded through its Java client."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from driver.java_client import java_client, java_peer
from driver.system import JVM_WARM_UPS, SERVER_MEMORY_SHARE, Client, Profile, System
from processes.cluster import free_addresses

_PEER = java_peer("kafka")
_QUIET = ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]

# docs/performance.md gives the reason for each.
_TUNING = {
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "1",
    "metric.reporters": "",
    "socket.send.buffer.bytes": "-1",
    "socket.receive.buffer.bytes": "-1",
    "broker.session.timeout.ms": "60000",
}


def build() -> None:
    """Resolves Kafka's jars and compiles the launcher and load generator, failing on lint."""
    _PEER.build()


class Kafka(System):
    title = "Kafka"
    warm_ups = JVM_WARM_UPS

    def prepare(self) -> str:
        build()
        return f"Apache Kafka {_PEER.version_of('kafka-server')}"

    def client(self) -> contextlib.AbstractContextManager[Client]:
        return java_client(_PEER, "gantry.bench.Load", _QUIET)

    def _server_command(self, directory: Path, profile: Profile) -> Sequence[str | Path]:
        broker, controller = free_addresses(2)
        placement = {
            "process.roles": "broker,controller",
            "node.id": "1",
            "listeners": f"PLAINTEXT://{broker},CONTROLLER://{controller}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": str(directory / "data"),
        }
        settings = {**_TUNING, **self.settings, **placement}
        configuration = directory / "server.properties"
        configuration.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        reserve = profile is not Profile.SMALL
        java = _PEER.command("gantry.bench.Server", directory, SERVER_MEMORY_SHARE, reserve, _QUIET)
        return [*java, configuration, broker]
