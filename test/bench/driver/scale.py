"""The workloads that show what GantryMQ costs, and how that grows."""

from functools import partial

from driver import backlog, embedded, scale_growth, scale_queues, stalls, transport
from driver.scenario import Workload

_ALONE = ("gantry",)

WORKLOADS: dict[str, Workload] = {
    "transport": Workload(transport.measure_transport, _ALONE, transport.FIGURES),
    "embedded": Workload(embedded.measure_embedded, _ALONE, embedded.FIGURES),
    "queues": Workload(scale_queues.measure_queues, _ALONE, scale_queues.FIGURES),
    "backlog": Workload(backlog.measure_backlog, _ALONE, backlog.FIGURES),
    "stalls": Workload(stalls.measure_stalls, _ALONE, stalls.FIGURES),
    **{
        name: Workload(partial(scale_growth.measure_growth, name), _ALONE, scale_growth.FIGURES)
        for name in scale_growth.DIMENSIONS
    },
}
