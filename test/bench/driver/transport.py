"""How near `stream` comes to moving its bytes over gRPC and doing nothing else."""

import json
import os
from collections.abc import Iterator

from driver.scale_broker import empty_broker, run_tool, tool_path
from driver.scenario import Plan, Sample
from driver.system import System
from processes.process import spawn

FIGURES = ("messages_per_second", "bare_messages_per_second", "percent_of_bare")


def measure_transport(system: System, plan: Plan) -> Iterator[Sample]:
    with (
        empty_broker(system) as broker,
        spawn([tool_path("bare_transport"), "serve"], broker.directory / "bare.log") as bare,
    ):
        address = bare.await_ready()
        for number in plan.rounds():
            figures = broker.stream(plan, f"stream{number}")
            os.sync()
            broker.settle(plan.seconds(0.5))  # Its background work must not lower the ceiling.
            moved = run_tool("bare_transport", "send", address, str(figures["messages"]))
            ceiling = json.loads(moved)["messages_per_second"]
            figures["bare_messages_per_second"] = ceiling
            figures["percent_of_bare"] = 100 * figures["messages_per_second"] / ceiling
            figures["peak_resident_mib"] = broker.process.peak_resident_mib()
            yield Sample("transport", number, figures)
