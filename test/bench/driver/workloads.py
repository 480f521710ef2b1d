"""The workloads of docs/performance.md. A new one is a scenario and an entry in WORKLOADS."""

import contextlib
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from driver.access import Protection, protected_server
from driver.failover import FIGURES as FAILOVER_FIGURES
from driver.failover import measure_failover
from driver.java_client import official_client
from driver.neighbour import FIGURES as NEIGHBOUR_FIGURES
from driver.neighbour import measure_neighbour
from driver.recovery import measure_recovery
from driver.scale import WORKLOADS as SCALE_WORKLOADS
from driver.scenario import Plan, Sample, Workload, measure
from driver.system import (
    Client,
    Figures,
    Job,
    Profile,
    RocketMqLike,
    Server,
    System,
)
from driver.systems import SYSTEMS
from processes.process import RunError
from processes.program import JOB_TIMEOUT_SECONDS, PROGRAM

_STREAM_MESSAGES = 2_000_000
_SMALL_MESSAGES = 5_000_000
_RUN_SECONDS = 10
_PACED_PER_SECOND = 10_000
_SLOW_SYNC_MS = 2
_LONE_SENDS = 100
_SLOW_SYNC_LIBRARY = Path(PROGRAM).resolve().parents[1] / "lib/libslow_sync.so"
_PENDING_TIMERS = 10_000_000
_TIMERS_PER_SECOND = 20_000
_WAITING_RETRIES = 1_000_000
_IDLE_SECONDS = 3
_OUTAGE_SECONDS = 5
_COMPARISON_MESSAGES = 750_000
_COMPARISON_SECONDS = 3
_NEIGHBOUR_SECONDS = 5
_PROTECTIONS: tuple[Protection, ...] = ("acl", "tls")


def _measure_sends(system: System, client: Client, server: Server, job: Job) -> Figures:
    """For a client that cannot create its topic, or count what it holds."""
    assert isinstance(system, RocketMqLike)
    system.create_topic(server, job.topic, job.queues)
    figures = measure(client, server, job)
    stored = system.count_messages(server, job.topic)
    if stored != figures["messages"]:
        raise RunError(f"stored {stored} messages, acknowledged {figures['messages']}")
    return figures


def _stream_and_drain(system: System, plan: Plan) -> Iterator[Sample]:
    with system.server(Profile.DEFAULT_FLUSH) as server, system.client() as client:
        for number in plan.rounds():
            topic = f"stream{number}"
            job = Job("stream", topic, plan.count(_STREAM_MESSAGES), _RUN_SECONDS)
            sent = measure(client, server, job)
            yield Sample("stream", number, sent)
            if "drain" in plan.workloads:
                job = Job("drain", topic, int(sent["messages"]))
                yield Sample("drain", number, measure(client, server, job))


def _stream_small(system: System, plan: Plan) -> Iterator[Sample]:
    with system.server(Profile.DEFAULT_FLUSH) as server, system.client() as client:
        for number in plan.rounds():
            messages = plan.count(_SMALL_MESSAGES)
            job = Job("stream", f"small{number}", messages, _RUN_SECONDS, body_bytes=128)
            yield Sample("stream-128", number, measure(client, server, job))


def _drain_filtered(system: System, plan: Plan) -> Iterator[Sample]:
    """Each run is a new group on the same backlog, of which `amount >= 50` selects half."""
    backlog = 100 * plan.count(_STREAM_MESSAGES // 100)
    with system.server(Profile.DEFAULT_FLUSH) as server, system.client() as client:
        client.run(server, Job("stream", "amounts", backlog, JOB_TIMEOUT_SECONDS, amounts=True))
        for number in plan.rounds():
            job = Job("filtered", "amounts", backlog // 2)
            yield Sample("drain-sql", number, measure(client, server, job))


def _send_and_wait(workload: str, system: System, plan: Plan) -> Iterator[Sample]:
    with system.server(Profile.SYNC_FLUSH) as server, system.client() as client:
        for number in plan.rounds():
            messages = plan.count(_STREAM_MESSAGES)
            job = Job(workload, f"{workload}{number}", messages, plan.seconds(_RUN_SECONDS))
            yield Sample(workload, number, measure(client, server, job))


def _durable_with_slow_sync(system: System, plan: Plan) -> Iterator[Sample]:
    if not _SLOW_SYNC_LIBRARY.exists():
        raise RunError(f"{_SLOW_SYNC_LIBRARY} is missing. Build the target bench_tools.")
    environment = {
        "LD_PRELOAD": str(_SLOW_SYNC_LIBRARY),
        "SLOW_SYNC_MICROSECONDS": str(_SLOW_SYNC_MS * 1000),
    }
    with (
        system.server(Profile.SYNC_FLUSH, environment=environment) as server,
        system.client() as client,
    ):
        for number in plan.rounds():
            messages = plan.count(_STREAM_MESSAGES)
            job = Job("durable", f"durable{number}", messages, plan.seconds(_RUN_SECONDS))
            figures = measure(client, server, job)
            # 64 senders can take as long by waiting for each other, so a lone one is timed too.
            lone = client.run(server, Job("durable", f"lone{number}", _LONE_SENDS, threads=1))
            if (median := min(f["latency_p50_ms"] for f in (figures, lone))) < _SLOW_SYNC_MS:
                raise RunError(f"half of the sends took under {median:.2f} ms: less than a sync")
            figures["lone_p50_ms"] = lone["latency_p50_ms"]
            yield Sample("durable-slow-sync", number, figures)


def _latency(system: System, plan: Plan) -> Iterator[Sample]:
    seconds = plan.seconds(_RUN_SECONDS)
    with system.server(Profile.SYNC_FLUSH) as server, system.client() as client:
        for number in plan.rounds():
            job = Job("latency", f"latency{number}", round(_PACED_PER_SECOND * seconds), seconds)
            yield Sample("latency", number, measure(client, server, job))


def _replicated(
    name: str, workload: str, profile: Profile, system: System, plan: Plan
) -> Iterator[Sample]:
    assert isinstance(system, RocketMqLike)
    with system.replicated_server(profile) as server, system.client() as client:
        for number in plan.rounds():
            messages = plan.count(_STREAM_MESSAGES)
            seconds = _RUN_SECONDS if workload == "stream" else plan.seconds(_RUN_SECONDS)
            job = Job(workload, f"{workload}{number}", messages, seconds)
            figures = measure(client, server, job)
            system.check_slave(server, job, int(figures["messages"]))
            yield Sample(name, number, figures)


def _official(system: System, plan: Plan) -> Iterator[Sample]:
    assert isinstance(system, RocketMqLike)
    with official_client() as client, system.server(Profile.SYNC_FLUSH, official=True) as server:
        # The client is a JVM, so each system gets a JVM's warm-ups.
        for number in range(-plan.jvm_warm_ups, plan.runs):
            messages = plan.count(_STREAM_MESSAGES)
            job = Job("official", f"official{number}", messages, plan.seconds(_RUN_SECONDS))
            yield Sample("official", number, _measure_sends(system, client, server, job))


def _compared(figures: Figures, unprotected: Figures) -> Figures:
    rate, cpu = (100 * figures[name] / unprotected[name] for name in _RATE)
    baseline = {f"unprotected_{name}": unprotected[name] for name in _RATE}
    return figures | baseline | {"rate_percent": rate, "cpu_percent": cpu}


def _cost_of_protection(kinds: tuple[str, ...], system: System, plan: Plan) -> Iterator[Sample]:
    """Each round loads an unprotected broker and then the others, so that drift cancels out.

    `kinds` is a way of sending, and may go on with `drain`.
    """
    official = kinds[0] == "official"
    wanted = [p for p in _PROTECTIONS if any(f"{kind}-{p}" in plan.workloads for kind in kinds)]
    seconds = _RUN_SECONDS if kinds[0] == "stream" else plan.seconds(_COMPARISON_SECONDS)
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(official_client() if official else system.client())
        unprotected = stack.enter_context(protected_server(system, "none"))
        servers = {p: stack.enter_context(protected_server(system, p)) for p in wanted}

        def load(server: Server, topic: str) -> Iterator[Figures]:
            job = Job(kinds[0], topic, plan.count(_COMPARISON_MESSAGES), seconds)
            sent = _measure_sends(system, client, server, job)
            yield sent
            for kind in kinds[1:]:
                yield measure(client, server, Job(kind, topic, int(sent["messages"])))

        for number in range(-plan.jvm_warm_ups if official else -plan.warm_ups, plan.runs):
            topic = f"{kinds[0]}{number}"
            baselines = list(load(unprotected, topic))
            for name, server in servers.items():
                for kind, figures, base in zip(kinds, load(server, topic), baselines, strict=True):
                    yield Sample(f"{kind}-{name}", number, _compared(figures, base))


def _neighbour(system: System, plan: Plan) -> Iterator[Sample]:
    seconds = plan.seconds(_NEIGHBOUR_SECONDS)
    with system.server(Profile.SYNC_FLUSH) as server, system.directory() as logs:
        for number in plan.rounds():
            os.sync()
            yield Sample("neighbour", number, measure_neighbour(server, logs, str(number), seconds))


def _footprint(system: System, plan: Plan) -> Iterator[Sample]:
    with system.client() as client:
        for number in range(-min(1, plan.warm_ups), plan.runs):  # Only the client can be warmed.
            os.sync()
            start = time.monotonic()
            with system.server(Profile.SMALL) as server:
                client.send_one(server)
                start_seconds = time.monotonic() - start
                time.sleep(plan.seconds(_IDLE_SECONDS))
                figures = {
                    "start_seconds": start_seconds,
                    "idle_resident_mib": server.process.resident_mib(),
                    "peak_resident_mib": server.process.peak_resident_mib(),
                }
            yield Sample("footprint", number, figures)


def _timers(system: System, plan: Plan) -> Iterator[Sample]:
    seconds = plan.seconds(_RUN_SECONDS)
    due = round(min(_TIMERS_PER_SECOND, plan.count(_TIMERS_PER_SECOND * 10)) * seconds)
    pending = plan.count(_PENDING_TIMERS)
    with system.server(Profile.SYNC_FLUSH) as server, system.client() as client:
        # The first job leaves the backlog that stays pending under every measured run.
        loading = Job("timers", "backlog", due, seconds, pending=pending)
        loaded = measure(client, server, loading)
        yield Sample("timers", -1, loaded)
        backlog = {"pending": pending, "scheduled_per_second": loaded["scheduled_per_second"]}
        for number in range(plan.runs):
            job = Job("timers", f"timers{number}", due, seconds)
            yield Sample("timers", number, measure(client, server, job) | backlog)


def _retries(system: System, plan: Plan) -> Iterator[Sample]:
    for number in range(plan.runs):
        with system.server(Profile.SYNC_FLUSH) as server, system.client() as client:
            count = plan.count(_WAITING_RETRIES)
            client.run(server, Job("stream", "failing", count, JOB_TIMEOUT_SECONDS))
            figures = measure(client, server, Job("retries", "failing", count))
        yield Sample("retries", number, figures | {"pending": count})


def _recovery(system: System, plan: Plan) -> Iterator[Sample]:
    for number in range(plan.runs):
        with system.directory() as directory:
            figures = measure_recovery(directory, plan.seconds(_OUTAGE_SECONDS))
        yield Sample("recovery", number, figures)


def _failover(system: System, plan: Plan) -> Iterator[Sample]:
    for number in range(plan.runs):
        with system.directory() as directory:
            figures = measure_failover(directory, system.settings)
        yield Sample("failover", number, figures)


_ALL = tuple(SYSTEMS)
_BOTH = ("gantry", "rocketmq")
_RATE = ("messages_per_second", "cpu_seconds_per_million")
_RATE_AND_LATENCY = (*_RATE, "latency_p99_ms")


def _protected(*kinds: str) -> dict[str, Workload]:
    headline = ("messages_per_second", "rate_percent", "cpu_percent")
    workload = Workload(partial(_cost_of_protection, kinds), ("gantry",), headline)
    return {f"{kind}-{protection}": workload for protection in _PROTECTIONS for kind in kinds}


WORKLOADS = {
    "stream": Workload(_stream_and_drain, _ALL, _RATE),
    "drain": Workload(_stream_and_drain, _ALL, _RATE),
    "stream-128": Workload(_stream_small, _ALL, _RATE),
    "drain-sql": Workload(_drain_filtered, _BOTH, _RATE),
    "durable": Workload(partial(_send_and_wait, "durable"), _BOTH, _RATE_AND_LATENCY),
    "durable-slow-sync": Workload(_durable_with_slow_sync, _BOTH, _RATE_AND_LATENCY),
    "latency": Workload(
        _latency, _BOTH, ("latency_p50_ms", "latency_p99_ms", "cpu_seconds_per_million")
    ),
    "transaction": Workload(partial(_send_and_wait, "transaction"), _BOTH, _RATE_AND_LATENCY),
    "replicated": Workload(
        partial(_replicated, "replicated", "stream", Profile.DEFAULT_FLUSH), _BOTH, _RATE
    ),
    "replicated-durable": Workload(
        partial(_replicated, "replicated-durable", "durable", Profile.SYNC_FLUSH),
        _BOTH,
        _RATE_AND_LATENCY,
    ),
    "official": Workload(_official, _BOTH, _RATE_AND_LATENCY),
    "footprint": Workload(_footprint, _ALL, ("start_seconds", "idle_resident_mib")),
    "timers": Workload(
        _timers,
        ("gantry",),
        ("pending", "scheduled_per_second", "latency_p99_ms", "peak_resident_mib"),
    ),
    "retries": Workload(
        _retries, ("gantry",), ("pending", "messages_per_second", "peak_resident_mib")
    ),
    "recovery": Workload(_recovery, ("gantry",), ("takeover_ms", "handover_ms", "resume_ms")),
    "failover": Workload(_failover, ("gantry",), FAILOVER_FIGURES),
    **_protected("stream", "drain"),
    **_protected("durable"),
    **_protected("official"),
    "neighbour": Workload(_neighbour, ("gantry",), NEIGHBOUR_FIGURES),
    **SCALE_WORKLOADS,
}
