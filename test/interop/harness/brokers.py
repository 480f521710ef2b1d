"""The brokers that scenarios run against, all real processes on loopback."""

import base64
import contextlib
import itertools
import json
import shutil
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from driver.system import Profile, Server
from driver.systems import gantry, rocketmq
from harness.accounts import APPLICATION, NOBODY, acl_settings
from harness.agent import PATIENCE_SECONDS
from harness.clients import Message
from processes.cluster import Cluster
from processes.process import spawn

TopicType = Literal["NORMAL", "FIFO", "DELAY", "TRANSACTION", "PRIORITY"]

RETRY_DELAY_SECONDS = 1

_QUICK_CHECKS = {
    "transactionTimeOut": "1000",
    "transactionCheckInterval": "1000",
    "transactionCheckMax": "600",
}


class Broker(ABC):
    endpoint: str
    account = NOBODY  # For clients, unless a scenario chooses another.
    timers_early_by = 0.0  # In seconds, at most.
    may_commit_twice = False
    _numbers = itertools.count(1)

    def topic(self, kind: TopicType = "NORMAL", queues: int = 1, *, name: str = "") -> str:
        """Makes a new topic. With one queue, a last message shows that no earlier one will come."""
        name = name or f"topic-{next(self._numbers)}"
        self._create_topic(name, kind, queues)
        return name

    def group(self, *, fifo: bool = False, retries: int = 16, name: str = "") -> str:
        """Makes a new consumer group that waits RETRY_DELAY_SECONDS before each retry."""
        name = name or f"group-{next(self._numbers)}"
        self._create_group(name, fifo, retries)
        return name

    @abstractmethod
    def _create_topic(self, name: str, kind: TopicType, queues: int) -> None: ...

    @abstractmethod
    def _create_group(self, name: str, fifo: bool, retries: int) -> None: ...


class Gantry(Broker):
    """One node or a cluster, as the command line sees it."""

    def __init__(self, endpoint: str, access: Mapping[str, str]) -> None:
        self.endpoint = endpoint
        self.account = APPLICATION if access else NOBODY
        self._access = access

    def edit_acl(self, old: str, new: str) -> None:
        """Returns before the servers have read the change."""
        file = Path(self._access["aclFile"])
        text = file.read_text()
        assert text.count(old) == 1
        file.write_text(text.replace(old, new))

    def run(self, *arguments: str, lines: str = "") -> list[Any]:
        """Runs a client command, and returns what it printed."""
        command = [gantry.PROGRAM, *arguments, "-n", self.endpoint, "--json"]
        done = subprocess.run(
            command,
            input=lines,
            capture_output=True,
            encoding="utf-8",
            timeout=PATIENCE_SECONDS,
            check=False,
        )
        assert done.returncode == 0, f"{command}: {done.stderr}"
        return [json.loads(line) for line in done.stdout.splitlines()]

    def send(self, topic: str, messages: list[Message]) -> list[str]:
        """Sends with `gantry send`, and returns the ids."""
        names = {"body": "body_base64", "group": "message_group"}
        objects = ({names.get(k, k): v for k, v in m.to_json().items()} for m in messages)
        lines = "".join(f"{json.dumps(fields)}\n" for fields in objects)
        sent = self.run("send", "-t", topic, "--jsonl", "--timeout=30s", lines=lines)
        return [receipt["id"] for receipt in sent]

    def read(self, topic: str) -> list[tuple[str, Message]]:
        """All that the topic holds, with ids, as `gantry consume` prints it."""
        return [(fields["id"], _parse_printed(fields)) for fields in self._consume_all(topic)]

    def await_no_lag(self, group: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (shown := self.run("group", "show", group)[0])["lag"] or shown["in_flight"]:
            assert time.monotonic() < deadline, shown
            time.sleep(0.1)
        assert shown["subscriptions"], f"{group} has never consumed"

    def _consume_all(self, topic: str) -> list[Any]:
        held = gantry.count_messages(self.endpoint, topic)
        group = f"reader-{next(self._numbers)}"
        return self.run("consume", "-t", topic, "-g", group, "--from=first", f"--max={held}")

    def _create_topic(self, name: str, kind: TopicType, queues: int) -> None:
        size = "--priority-levels" if kind == "PRIORITY" else "--queues"
        self.run("topic", "create", name, f"{size}={queues}", *["--ordered"] * (kind == "FIFO"))

    def _create_group(self, name: str, fifo: bool, retries: int) -> None:
        options = [f"--max-retries={retries}", f"--retry-delays={RETRY_DELAY_SECONDS}s"]
        order = ["--orderly", "--dead-letter-ordered"] * fifo  # As RocketMQ's FIFO groups are.
        self.run("group", "create", name, *options, *order)


class SingleNode(Gantry):
    def __init__(self, data: Path, logs: Path, access: Mapping[str, str]) -> None:
        super().__init__("127.0.0.1:0", access)
        self._data = data
        self._logs = logs
        self._running = contextlib.ExitStack()

    def start(self) -> None:
        """Keeps the data and the port of an earlier run."""
        command = [
            gantry.PROGRAM,
            "serve",
            f"--data={self._data}",
            f"--listen={self.endpoint}",
            "--http=off",
        ]
        command += [
            f"--set={key}={value}" for key, value in {**_QUICK_CHECKS, **self._access}.items()
        ]
        log = self._logs / f"gantry-{next(self._numbers)}.log"
        process = self._running.enter_context(spawn(command, log))
        self.endpoint = process.read_line("ready on ", PATIENCE_SECONDS).split()[2]

    def kill(self) -> None:
        self._running.close()


class GantryCluster(Gantry):
    """Its endpoint is the name server."""

    def __init__(self, servers: Cluster, access: Mapping[str, str]) -> None:
        super().__init__(servers.endpoint, access)
        self.servers = servers

    def homes(self, topic: str) -> dict[str, str]:
        """The broker group that holds each message of the topic, by id."""
        return {fields["id"]: fields["broker"] for fields in self._consume_all(topic)}


def _parse_printed(fields: dict[str, Any]) -> Message:
    return Message(
        fields["body"].encode() if "body" in fields else base64.b64decode(fields["body_base64"]),
        fields["tag"] or None,
        frozenset(fields["keys"]),
        fields["properties"],
        fields.get("message_group") or None,
    )


class RocketMq(Broker):
    timers_early_by = 0.1  # It rounds down to timerPrecisionMs.
    may_commit_twice = True  # Checking every second, it can ask again and publish each commit.

    def __init__(self, server: Server, backoff: str) -> None:
        self.endpoint = server.endpoint
        self._server = server
        self._backoff = backoff

    def _create_topic(self, name: str, kind: TopicType, queues: int) -> None:
        rocketmq.administer(self._server, "topic", name=name, type=kind, queues=queues)

    def _create_group(self, name: str, fifo: bool, retries: int) -> None:
        policy = {"backoff": self._backoff, "delay_ms": RETRY_DELAY_SECONDS * 1000}
        rocketmq.administer(self._server, "group", name=name, fifo=fifo, retries=retries, **policy)
        # RocketMQ makes this topic with the first dead letter, too late for a waiting consumer.
        self._create_topic(f"%DLQ%{name}", "NORMAL", 1)


@contextlib.contextmanager
def run_gantry(data: Path, logs: Path, *, acl: bool = True) -> Iterator[SingleNode]:
    broker = SingleNode(data / "broker", logs, acl_settings(data) if acl else {})
    try:
        broker.start()
        yield broker
    finally:
        broker.kill()


@contextlib.contextmanager
def run_cluster(
    data: Path, logs: Path, *, groups: str, elected: int = 0, acl: bool = True
) -> Iterator[GantryCluster]:
    """A broker group for each letter of `groups`: one master, or that many `elected` replicas."""
    access = acl_settings(data) if acl else {}
    try:
        with Cluster(data, _QUICK_CHECKS, access) as servers:
            if elected:
                servers.add_elected_replicas(0)  # Only etcd.
            for name in groups:
                for _ in range(elected or 1):
                    servers.add_replica(brokerName=name)
            servers.await_in_sync()
            yield GantryCluster(servers, access)
    finally:
        for log in data.glob("*.log"):
            shutil.copy(log, logs / f"{data.name}-{log.name}")


@contextlib.contextmanager
def run_rocketmq(data: Path, language: str) -> Iterator[RocketMq]:
    settings = _QUICK_CHECKS | {"recallMessageEnable": "true", "timerPrecisionMs": "100"}
    # The Node.js client ignores a list of delays, and the Python client an exponential policy.
    backoff = "EXPONENTIAL" if language == "node" else "CUSTOMIZED"
    with rocketmq.RocketMq(data, settings).server(Profile.SMALL, official=True) as server:
        yield RocketMq(server, backoff)
