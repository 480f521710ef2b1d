"""What a flood of a throttled topic does to the sends of a quiet one."""

import statistics
import time
from pathlib import Path

from driver.system import Figures, Server
from driver.systems.gantry import count_messages
from processes.process import Process, RunError, spawn
from processes.program import PROGRAM, gantry

FIGURES = ("alone_p99_ms", "latency_p99_ms", "p99_ratio", "flood_messages_per_second")

_QUIET_PER_SECOND = 500
_QUOTA_PER_SECOND = 2000
_BODY = "quiet..." * 128
_PATIENCE_SECONDS = 60


def _send_paced(sender: Process, seconds: float) -> list[float]:
    """Latencies in ms. A send that a slow one held up counts from when it was due."""
    latencies = []
    start = time.monotonic()
    for number in range(round(seconds * _QUIET_PER_SECOND)):
        begin = start + number / _QUIET_PER_SECOND
        if (early := begin - time.monotonic()) > 0:
            time.sleep(early)
            begin = time.monotonic()
        sender.write_line(_BODY)
        sender.read_line("{", _PATIENCE_SECONDS)
        latencies.append((time.monotonic() - begin) * 1000)
    return latencies


def _await_throttling(endpoint: str, topic: str, flood: Process) -> None:
    """Waits until the flood has used up the burst that a quota allows."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while count_messages(endpoint, topic) < 1.5 * _QUOTA_PER_SECOND:
        if flood.exit_code() is not None or time.monotonic() > deadline:
            raise flood.failure("did not reach its quota")
        time.sleep(0.05)


def measure_neighbour(server: Server, logs: Path, name: str, seconds: float) -> Figures:
    """Sends to a quiet topic for `seconds` alone, and as long again beside the flood."""
    quiet, flooded, at = f"quiet{name}", f"flooded{name}", ("-n", server.endpoint)
    gantry("topic", "create", flooded, f"--messages-per-second={_QUOTA_PER_SECOND}", *at)
    flooding = [PROGRAM, "bench", "stream", "-t", flooded, "--duration=1h", *at]
    with spawn([PROGRAM, "send", "-t", quiet, "--json", *at], logs / "quiet.log") as sender:
        _send_paced(sender, 0.1)  # Connects, and creates the topic.
        alone = _send_paced(sender, seconds)
        with spawn(flooding, logs / "flood.log") as flood:
            _await_throttling(server.endpoint, flooded, flood)
            before, start = count_messages(server.endpoint, flooded), time.monotonic()
            beside = _send_paced(sender, seconds)
            admitted = count_messages(server.endpoint, flooded) - before
            elapsed = time.monotonic() - start
            if flood.exit_code() is not None:
                raise flood.failure("ended early")
    if admitted > _QUOTA_PER_SECOND * (elapsed + 2):
        raise RunError(f"the flood was not throttled: {admitted} messages in {elapsed:.1f} s")
    undisturbed, disturbed = (statistics.quantiles(each, n=100) for each in (alone, beside))
    return {
        "messages": len(beside),
        "alone_p50_ms": undisturbed[49],
        "alone_p99_ms": undisturbed[98],
        "latency_p50_ms": disturbed[49],
        "latency_p99_ms": disturbed[98],
        "p99_ratio": disturbed[98] / undisturbed[98],
        "flood_messages_per_second": admitted / elapsed,
        "peak_resident_mib": server.process.peak_resident_mib(),
    }
