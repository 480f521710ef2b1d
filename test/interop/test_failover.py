"""A group of three elected replicas changes its master under clients that keep running."""

import contextlib
import dataclasses
import itertools
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.agent import PATIENCE_SECONDS, ClientError
from harness.brokers import run_cluster
from harness.clients import Message
from harness.languages import Feature
from processes.cluster import await_replicas

pytestmark = pytest.mark.gantry_only

ORDERS = [f"order-{number}" for number in range(4)]
STEPS_BEFORE_AND_AFTER = 20
PACE_SECONDS = 0.05


@pytest.fixture
def broker(stage, tmp_path):
    return stage.processes.enter_context(run_cluster(tmp_path, stage.logs, groups="a", elected=3))


class OrderedLoad(contextlib.ExitStack):
    """Sends each order's numbered steps, one at a time. A step that fails is not sent again."""

    def __init__(self, producer):
        super().__init__()
        self.acknowledged = {}  # When, by id.
        self._producer = producer
        self._counts = Counter()
        self._progress = threading.Condition()
        self._stop = threading.Event()
        pool = self.enter_context(ThreadPoolExecutor(len(ORDERS)))
        for order in ORDERS:
            self.callback(pool.submit(self._keep_sending, order).result)
        self.callback(self._stop.set)

    def await_more_steps(self):
        with self._progress:
            goals = {order: self._counts[order] + STEPS_BEFORE_AND_AFTER for order in ORDERS}
            assert self._progress.wait_for(lambda: self._counts >= Counter(goals), PATIENCE_SECONDS)

    def _keep_sending(self, order):
        for step in itertools.count():
            if self._stop.wait(PACE_SECONDS):
                return
            with contextlib.suppress(ClientError):
                receipt = self._producer.send(Message(b"%d" % step, group=order))
                with self._progress:
                    self.acknowledged[receipt.id] = time.time()
                    self._counts[order] += 1
                    self._progress.notify_all()


def poll_until_done(consumer, wanted):
    """Receives and acknowledges until each of `wanted` has come. Returns when the first did."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    missing, times = set(wanted), []
    while missing:
        assert time.monotonic() < deadline, missing
        try:
            for delivery in consumer.poll():
                consumer.ack(delivery)
                missing.discard(delivery.id)
                times.append(delivery.time)
        except ClientError:
            time.sleep(PACE_SECONDS)  # The lost master refuses at once.
    return times[0]


def of_order(order, messages):
    return [id for id, message in messages if message.group == order]


def test_a_former_master_passes_sends_and_decisions_on(app, broker, language):
    topic = broker.topic("TRANSACTION")
    namespace = "tenant" if Feature.NAMESPACES in language.features else ""
    producer = dataclasses.replace(app, namespace=namespace).producer(topic)
    before = producer.send_half(Message(b"before"))
    former = broker.servers.await_in_sync()
    broker.run("cluster", "transfer")
    assert broker.servers.await_in_sync() is not former

    before.commit()
    after = producer.send_half(Message(b"after"))
    after.commit()
    stored = broker.read(f"{namespace}%{topic}" if namespace else topic)
    assert {id for id, _ in stored} == {before.id, after.id}


@pytest.mark.needs(Feature.FAILS_FAST)
def test_nothing_is_lost_or_reordered_when_the_master_is_killed(app, broker, language):
    """Clients take up to 30 s to ask for a route, so one scenario has all that must carry over."""
    orders, payments = broker.topic("FIFO", queues=4), broker.topic("TRANSACTION")
    pushed, polling = broker.group(fifo=True), broker.group()
    master = broker.servers.await_in_sync()
    holding, killed = threading.Event(), threading.Event()

    def listen(delivery):
        if delivery.message.body == b"in hand":
            holding.set()
            killed.wait(PATIENCE_SECONDS)
        return "SUCCESS"

    listener = app.push_consumer(orders, pushed, listen)
    if Feature.STOPS_WITH_ACKS_OPEN not in language.features:
        app.clients.remove(listener)
    poller = app.simple_consumer(payments, polling)
    payer = app.producer(payments, lambda _: "COMMIT" if killed.is_set() else "UNKNOWN")
    producer = app.producer(orders)

    with OrderedLoad(producer) as load, ThreadPoolExecutor(1) as pool:
        load.await_more_steps()
        listener.calls(STEPS_BEFORE_AND_AFTER)
        committed = payer.send_half(Message(b"committed"))
        committed.commit()
        payer.send_half(Message(b"rolled back")).rollback()
        undecided = payer.send_half(Message(b"undecided"))
        poller.receive(invisible=10)
        in_hand = producer.send(Message(b"in hand", group="held"))
        successor = producer.send(Message(b"successor", group="held"))
        assert holding.wait(PATIENCE_SECONDS)

        master.process.kill()
        killed.set()
        kill_time = time.time()
        polled = pool.submit(poll_until_done, poller, [committed.id, undecided.id])
        await_replicas(
            broker.endpoint,
            "another master",
            lambda r: bool(r) and r[0]["role"] == "master" and r[0]["address"] != master.address,
        )
        election_time = time.time()
        broker.send(orders, [Message(b"waits for no predecessor", group="fresh")])
        load.await_more_steps()

    stored = broker.read(orders)
    copies = Counter(id for id, _ in stored)
    assert {*load.acknowledged, in_hand.id, successor.id} <= copies.keys()
    assert set(copies.values()) == {1}
    for order in ORDERS:
        steps = [int(message.body) for _, message in stored if message.group == order]
        assert steps == sorted(steps)

    listener.calls_until(lambda calls: copies.keys() <= {d.id for d in calls})
    broker.await_no_lag(pushed)
    calls = listener.calls(len(stored))
    first_calls = {d.id: d.message for d in calls}.items()
    for order in (*ORDERS, "held"):
        assert of_order(order, first_calls) == of_order(order, stored)
    assert [d.id for d in calls].count(in_hand.id) == 2

    resumed = {
        "election": election_time,
        "producer": min(t for t in load.acknowledged.values() if t > election_time),
        "simple consumer": polled.result(),
        "push consumer": min(d.time for d in calls if d.message.group == "fresh"),
        "message in hand": max(d.time for d in calls if d.id == in_hand.id),
    }
    # Shown by -rP.
    print(", ".join(f"{what} {when - kill_time:.1f} s" for what, when in resumed.items()))
    assert {id for id, _ in broker.read(payments)} == {committed.id, undecided.id}
    broker.await_no_lag(polling)
