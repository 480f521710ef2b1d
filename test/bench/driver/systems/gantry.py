"""GantryMQ, loaded by `gantry bench`."""

import contextlib
import json
import resource
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from driver.system import Access, Client, Figures, Job, Profile, RocketMqLike, Server
from processes.cluster import Cluster, await_replicas, show_replicas
from processes.process import RunError
from processes.program import PROGRAM as PROGRAM
from processes.program import gantry


def serve_command(data: Path, settings: Mapping[str, str]) -> list[str]:
    overrides = [f"--set={key}={value}" for key, value in settings.items()]
    return [
        PROGRAM,
        "serve",
        f"--data={data}",
        "--listen=127.0.0.1:0",
        "--http=127.0.0.1:0",
        *overrides,
    ]


def count_messages(endpoint: str, topic: str, *access: str) -> int:
    shown = gantry("topic", "show", topic, "-n", endpoint, "--json", *access)
    return int(json.loads(shown)["messages"])


def _access_flags(server: Server, *, admin: bool) -> list[str]:
    access = server.access or Access()
    flags = ["--tls", f"--tls-ca={access.certificate}"] if access.certificate else []
    if account := access.admin if admin else access.client:
        flags += [f"--access-key={account.access_key}", f"--secret-key={account.secret_key}"]
    return flags


class _Client(Client):
    def run(self, server: Server, job: Job) -> Figures:
        options: dict[str, object] = {"topic": job.topic}
        reads_backlog = job.workload in ("drain", "filtered", "retries")
        if not reads_backlog:
            options |= {
                "body-bytes": job.body_bytes,
                "queues": job.queues,
                "duration": f"{round(job.seconds * 1000)}ms",
            }
        if job.workload == "timers":
            options["pending"] = job.pending
        if job.workload in ("timers", "latency"):
            options["rate"] = round(job.messages / job.seconds)
        elif not reads_backlog:
            options["messages"] = job.messages
        if job.workload in ("durable", "transaction"):
            options["threads"] = job.threads
        flags = [f"--{name}={value}" for name, value in options.items()]
        flags += ["--amounts"] * job.amounts + _access_flags(server, admin=False)
        report = json.loads(gantry("bench", job.workload, "-n", server.endpoint, "--json", *flags))
        if reads_backlog and report["messages"] != job.messages:
            raise RunError(f"drained {report['messages']} of {job.messages} messages")
        return {name: value for name, value in report.items() if name != "workload"}

    def send_one(self, server: Server) -> None:
        gantry("send", "-n", server.endpoint, "-t", "first", "hello")

    def cpu_seconds(self) -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime


class Gantry(RocketMqLike):
    title = "GantryMQ"

    def prepare(self) -> str:
        return f"GantryMQ {gantry('--version').split()[-1]}"

    def client(self) -> contextlib.AbstractContextManager[Client]:
        return contextlib.nullcontext(_Client())

    def create_topic(self, server: Server, name: str, queues: int) -> None:
        flags = [f"--queues={queues}", *_access_flags(server, admin=True)]
        gantry("topic", "create", name, "-n", server.endpoint, *flags)

    def count_messages(self, server: Server, topic: str) -> int:
        return count_messages(server.endpoint, topic, *_access_flags(server, admin=True))

    @contextlib.contextmanager
    def replicated_server(self, profile: Profile) -> Iterator[Server]:
        del profile  # The defaults serve them all.
        with self.directory() as directory, Cluster(directory, self.settings) as cluster:
            master = cluster.add_replica(brokerRole="SYNC_MASTER")
            slave = cluster.add_replica(brokerRole="SLAVE", brokerId="1")
            cluster.await_in_sync()
            yield Server(cluster.endpoint, master.process, slave.process)

    def check_slave(self, server: Server, job: Job, messages: int) -> None:
        del job, messages  # `gantry bench` has counted them on the master, whose log is copied.
        end = show_replicas(server.endpoint)[0]["log_end"]
        await_replicas(
            server.endpoint,
            "the slave to hold the master's whole log",
            lambda replicas: [r.get("log_end", 0) >= end for r in replicas] == [True, True],
        )

    def _server_command(self, directory: Path, profile: Profile) -> Sequence[str | Path]:
        del profile  # The defaults serve them all.
        return serve_command(directory / "data", self.settings)
