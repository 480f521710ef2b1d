"""Concurrent and FIFO listeners, their retries and their dead letters."""

import itertools
import threading

import pytest

from harness.agent import PATIENCE_SECONDS
from harness.brokers import RETRY_DELAY_SECONDS
from harness.clients import Message, Sql, bodies
from harness.languages import Feature

pytestmark = pytest.mark.needs(Feature.PUSH_CONSUMER)


def refuse_poison(delivery):
    return "FAILURE" if delivery.message.body == b"poison" else "SUCCESS"


def test_listeners_run_at_once_and_get_each_message_once(app, broker):
    topic = broker.topic(queues=4)
    messages = [Message(b"%d" % number, tag="paid") for number in range(50)]
    receipts = app.producer(topic).send_async(messages)
    release = threading.Event()

    def hold(_):
        release.wait(PATIENCE_SECONDS)
        return "SUCCESS"

    consumer = app.push_consumer(topic, broker.group(), hold)
    consumer.calls(2)
    release.set()
    calls = consumer.calls(len(messages))
    assert sorted((d.id, d.attempt) for d in calls) == sorted((r.id, 1) for r in receipts)
    assert sorted(bodies(calls)) == sorted(message.body for message in messages)


def test_a_listener_gets_what_its_filter_matches(app, broker):
    topic = broker.topic()
    by_tag = app.push_consumer(topic, broker.group(), only="paid")
    by_sql = app.push_consumer(topic, broker.group(), only=Sql("amount BETWEEN 10 AND 20"))
    producer = app.producer(topic)
    producer.send(Message(b"neither", tag="placed", properties={"amount": "21"}))
    producer.send(Message(b"tag", tag="paid"))
    producer.send(Message(b"sql", properties={"amount": "20"}))
    assert bodies(by_tag.calls(1)) == [b"tag"]
    assert bodies(by_sql.calls(1)) == [b"sql"]


def test_a_failure_is_retried_and_then_becomes_a_dead_letter(app, broker):
    topic, group = broker.topic(), broker.group(retries=2)
    poison = Message(b"poison", tag="paid", keys=frozenset({"order-1"}))
    producer = app.producer(topic)
    sent = producer.send(poison)
    producer.send(Message(b"sound"))
    consumer = app.push_consumer(topic, group, refuse_poison)

    [dead] = app.simple_consumer(f"%DLQ%{group}", broker.group()).consume()
    assert (dead.message.body, dead.message.tag) == (poison.body, poison.tag)
    assert dead.message.keys == poison.keys
    calls = consumer.calls(4)
    assert [d.attempt for d in calls if d.id == sent.id] == [1, 2, 3]
    assert bodies(d for d in calls if d.id != sent.id) == [b"sound"]


# The Go client goes on with a batch while one of its messages waits for a retry.
@pytest.mark.gantry_only("go")
def test_fifo_listeners_keep_each_groups_order_through_a_failure(app, broker):
    topic = broker.topic("FIFO", queues=4)
    orders = ("order-1", "order-2", "order-3")
    producer = app.producer(topic)
    for step, order in itertools.product(range(5), orders):
        producer.send(Message(b"%d" % step, group=order))

    verdicts = {("order-2", b"1"): "FAILURE"}

    def stumble(delivery):
        return verdicts.pop((delivery.message.group, delivery.message.body), "SUCCESS")

    calls = app.push_consumer(topic, broker.group(fifo=True), stumble).calls(16)
    assert {o: b"".join(bodies(d for d in calls if d.message.group == o)) for o in orders} == {
        "order-1": b"01234",
        "order-2": b"011234",
        "order-3": b"01234",
    }


def test_a_fifo_group_moves_on_after_a_dead_letter(app, broker):
    topic, group = broker.topic("FIFO"), broker.group(fifo=True, retries=1)
    producer = app.producer(topic)
    producer.send(Message(b"poison", group="order-1"))
    consumer = app.push_consumer(topic, group, refuse_poison)
    consumer.calls(1)
    # Sent now, it comes in a batch of its own, so only the broker can hold it back.
    producer.send(Message(b"next", group="order-1"))

    assert bodies(consumer.calls(3)) == [b"poison", b"poison", b"next"]
    assert bodies(app.simple_consumer(f"%DLQ%{group}", broker.group()).consume()) == [b"poison"]


@pytest.mark.gantry_only
def test_a_keys_next_step_waits_for_as_long_as_the_group_retries(app, broker):
    topic, group = broker.topic("FIFO"), broker.group(fifo=True, retries=1)
    broker.run("group", "update", group, "--no-dead-letter-ordered")
    steps = [Message(b"poison", group="order-1"), Message(b"next", group="order-1")]
    broker.send(topic, [*steps, Message(b"other", group="order-2")])
    consumer = app.push_consumer(topic, group, refuse_poison)

    calls = consumer.calls_until(lambda called: bodies(called).count(b"poison") >= 3)
    assert set(bodies(calls)) == {b"poison", b"other"}
    assert broker.run("dlq", "list", "-g", group) == []
    broker.run("group", "update", group, "--dead-letter-ordered")
    consumer.calls_until(lambda called: b"next" in bodies(called))
    assert len(broker.run("dlq", "list", "-g", group)) == 1


@pytest.mark.gantry_only
def test_an_ordered_topic_keeps_its_order_in_a_group_that_states_none(app, broker):
    topic, group = broker.topic("FIFO"), broker.group(retries=1)
    producer = app.producer(topic)
    for body in (b"poison", b"next"):
        producer.send(Message(body, group="order-1"))
    consumer = app.push_consumer(topic, group, refuse_poison)
    assert bodies(consumer.calls(4)) == [b"poison"] * 4


@pytest.mark.gantry_only("node")  # Under RocketMQ this client retries at once.
def test_retries_wait_for_the_groups_delay(app, broker):
    plain, ordered = broker.topic(), broker.topic("FIFO")
    app.producer(plain).send(Message(b"poison"))
    app.producer(ordered).send(Message(b"poison", group="order-1"))
    consumers = [
        app.push_consumer(topic, broker.group(fifo=fifo, retries=1), refuse_poison)
        for topic, fifo in ((plain, False), (ordered, True))
    ]
    for consumer in consumers:
        first, second = consumer.calls(2)
        assert second.time - first.time >= RETRY_DELAY_SECONDS * 0.99
