"""What 50,000 queues cost a broker that may open only 1,024 files, under load and at rest."""

import json
import time
from collections.abc import Iterator

from driver.scale_broker import Broker, empty_broker
from driver.scenario import Plan, Sample
from driver.system import Figures, System
from processes.process import Process, spawn
from processes.program import PROGRAM

FIGURES = (
    "messages_per_second",
    "over_8_queues_per_second",
    "percent_of_8_queues",
    "idle_cpu_percent",
    "idle_resident_mib",
    "peak_resident_mib",
)

_MANY = 50_000
_FEW = 8
_OPEN_FILES = 1024
_IDLE_SECONDS = 5
_PATIENCE_SECONDS = 60
_TOPIC = "spread"


def _await_member(broker: Broker, group: str, consumer: Process) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while consumer.exit_code() is None and time.monotonic() < deadline:
        shown = json.loads(broker.command("group", "show", group, "--json"))
        if any(subscription["members"] for subscription in shown["subscriptions"]):
            return
        time.sleep(0.1)
    raise consumer.failure("is not a member of its group")


def _idle(broker: Broker, plan: Plan) -> Figures:
    broker.command("group", "create", "idle")
    consuming = [PROGRAM, "consume", "-n", broker.endpoint, "-t", _TOPIC, "-g", "idle"]
    with spawn([*consuming, "--from=last", "--timeout=1m"], broker.directory / "idle.log") as idler:
        _await_member(broker, "idle", idler)
        broker.settle(plan.seconds(1))
        figures = {
            "idle_cpu_percent": broker.cpu_percent_over(plan.seconds(_IDLE_SECONDS)),
            "idle_resident_mib": broker.process.resident_mib(),
        }
        broker.command("send", "-t", _TOPIC, "awake")
        idler.read_line("awake", _PATIENCE_SECONDS)  # It was subscribed throughout.
    return figures


def measure_queues(system: System, plan: Plan) -> Iterator[Sample]:
    """Each run has a broker of its own, so that none pays for another's background work."""
    idle: Figures = {}
    for number in range(plan.runs):
        with empty_broker(system, open_files=_OPEN_FILES) as broker:
            few = broker.stream(plan, _TOPIC, "--spread", f"--queues={_FEW}")["messages_per_second"]
        with empty_broker(system, open_files=_OPEN_FILES) as broker:
            figures = broker.stream(plan, _TOPIC, "--spread", f"--queues={_MANY}")
            figures["peak_resident_mib"] = broker.process.peak_resident_mib()
            if number == 0:
                idle = _idle(broker, plan)
        figures["queues"] = _MANY
        figures["over_8_queues_per_second"] = few
        figures["percent_of_8_queues"] = 100 * figures["messages_per_second"] / few
        yield Sample("queues", number, figures | idle)
