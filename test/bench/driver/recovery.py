"""How soon work goes on after a member or the broker is lost, timed with the command line."""

import contextlib
import json
import time
from pathlib import Path

from driver.system import Figures
from processes.process import Process, RunError, spawn
from processes.program import PROGRAM, gantry

_PATIENCE_SECONDS = 60
# More than a pipe takes, so a consumer stays in its listener until its output is read.
_BLOCKING_BODY = "held" * 25_000


class _Scene:
    """A broker and its clients, which all end with `stack`."""

    def __init__(self, stack: contextlib.ExitStack, directory: Path) -> None:
        self._stack = stack
        self._directory = directory
        self.address = "127.0.0.1:0"
        self.broker = self.serve()

    def _spawn(self, *arguments: str) -> Process:
        log = self._directory / f"{arguments[0]}-{time.monotonic_ns()}.log"
        return self._stack.enter_context(spawn([PROGRAM, *arguments], log))

    def serve(self) -> Process:
        broker = self._spawn(
            "serve", f"--data={self._directory}/data", f"--listen={self.address}", "--http=off"
        )
        self.address = broker.await_ready()
        return broker

    def client(self, *arguments: str) -> Process:
        return self._spawn(*arguments, "-n", self.address, f"--timeout={_PATIENCE_SECONDS}s")

    def send(self, name: str, body: str) -> None:
        gantry("send", "-n", self.address, "-t", name, "--message-group=key", body)

    def join(self, name: str, members: int, *options: str) -> Process:
        """Starts a consumer, and waits until it is a member and a message is in flight."""
        gantry("group", "create", name, "-n", self.address)
        consumer = self.client("consume", "-t", name, "-g", name, "--from=first", *options)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            group = json.loads(gantry("group", "show", name, "-n", self.address, "--json"))
            if any(len(s["members"]) == members and s["in_flight"] for s in group["subscriptions"]):
                return consumer
        raise RunError(f"group {name} did not get {members} members")


def _ms_until(consumer: Process, body: str, start: float) -> float:
    if consumer.read_line("", _PATIENCE_SECONDS) != body:
        raise RunError(f"the next message was not {body[:20]!r}")
    return (time.monotonic() - start) * 1000


def _takeover_ms(scene: _Scene) -> float:
    scene.send("takeover", _BLOCKING_BODY)
    victim = scene.join("takeover", 1)
    heir = scene.join("takeover", 2)
    start = time.monotonic()
    victim.kill()
    return _ms_until(heir, _BLOCKING_BODY, start)


def _handover_ms(scene: _Scene) -> float:
    scene.send("handover", _BLOCKING_BODY)
    scene.send("handover", "second")
    leaver = scene.join("handover", 1, "--orderly", "--max=1")
    heir = scene.join("handover", 2, "--orderly")
    start = time.monotonic()
    leaver.read_line("", _PATIENCE_SECONDS)
    return _ms_until(heir, "second", start)


def _resume_ms(scene: _Scene, outage_seconds: float) -> float:
    producer = scene.client("send", "-t", "resume")
    consumer = scene.client("consume", "-t", "resume", "-g", "resume", "--from=first")
    producer.write_line("before")
    consumer.read_line("before", _PATIENCE_SECONDS)
    scene.broker.kill()
    producer.write_line("after")
    time.sleep(outage_seconds)
    scene.broker = scene.serve()
    start = time.monotonic()
    consumer.read_line("after", _PATIENCE_SECONDS)
    return (time.monotonic() - start) * 1000


def measure_recovery(directory: Path, outage_seconds: float) -> Figures:
    with contextlib.ExitStack() as stack:
        scene = _Scene(stack, directory)
        return {
            "takeover_ms": _takeover_ms(scene),
            "handover_ms": _handover_ms(scene),
            "resume_ms": _resume_ms(scene, outage_seconds),
            "peak_resident_mib": scene.broker.peak_resident_mib(),
        }
