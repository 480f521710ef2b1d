"""Clients know only a name server, and their topics span two broker groups."""

import contextlib
import dataclasses
import itertools
import math
import time

import pytest

from harness.accounts import NOBODY, REFUSAL, account
from harness.agent import ClientError
from harness.brokers import run_cluster
from harness.clients import Message, bodies
from harness.languages import Feature
from processes.cluster import await_replicas

pytestmark = pytest.mark.gantry_only

ORDERS = [f"order-{number}" for number in range(16)]  # Every client's hash uses both groups.


@pytest.fixture(scope="module")
def sound_clusters():
    return {}


@pytest.fixture
def broker(request, stage, language, sound_clusters, tmp_path):
    def start():
        acl = not request.node.get_closest_marker("without_acl")
        cluster = run_cluster(tmp_path, stage.logs, groups="ab", acl=acl)
        return stage.processes.enter_context(cluster)

    if request.node.get_closest_marker("kills"):
        return start()
    if language not in sound_clusters:
        sound_clusters[language] = start()
    return sound_clusters[language]


@pytest.mark.needs(Feature.PUSH_CONSUMER)
def test_messages_spread_over_both_groups_and_reach_both_kinds_of_consumer(app, broker):
    topic, polling, pushed = broker.topic(), broker.group(), broker.group()
    listener = app.push_consumer(topic, pushed)
    producer = app.producer(topic)
    sent = sorted(producer.send(Message(b"%d" % number)).id for number in range(20))

    assert set(broker.homes(topic).values()) == {"a", "b"}
    assert sorted(d.id for d in app.simple_consumer(topic, polling).consume(len(sent))) == sent
    assert sorted(d.id for d in listener.calls(len(sent))) == sent
    broker.await_no_lag(polling)
    broker.await_no_lag(pushed)


@pytest.mark.needs(Feature.PUSH_CONSUMER)
def test_first_use_creates_the_topic_on_both_groups(app, broker):
    consumer = app.push_consumer("new-topic", "new-group")
    producer = app.producer("new-topic")
    sent = {producer.send(Message(b"%d" % number)).id for number in range(20)}
    assert {d.id for d in consumer.calls(len(sent))} == sent
    assert set(broker.homes("new-topic").values()) == {"a", "b"}


def test_the_name_server_creates_and_shows_only_an_accounts_own_topics(app, broker):
    team = dataclasses.replace(app, account=account("other-team"))
    sent = team.producer("reports").send(Message(b"report"))
    assert team.simple_consumer("reports", "analysts").consume()[0].id == sent.id
    for outsider in (team, dataclasses.replace(app, account=NOBODY)):
        with pytest.raises(ClientError, match=REFUSAL):
            outsider.producer("not-theirs").send(Message(b"refused"))
    assert "not-theirs" not in [topic["name"] for topic in broker.run("topic", "list")]


@pytest.mark.needs(Feature.PUSH_CONSUMER)
def test_a_message_group_stays_on_one_broker_group_and_in_order(app, broker):
    topic = broker.topic("FIFO", queues=2)
    consumer = app.push_consumer(topic, broker.group(fifo=True))
    producer = app.producer(topic)
    for step, order in itertools.product(range(3), ORDERS):
        producer.send(Message(b"%d" % step, group=order))

    calls = consumer.calls(3 * len(ORDERS))
    homes = broker.homes(topic)
    assert set(homes.values()) == {"a", "b"}
    for order in ORDERS:
        steps = [d for d in calls if d.message.group == order]
        assert bodies(steps) == [b"0", b"1", b"2"]
        assert len({homes[d.id] for d in steps}) == 1


def test_both_groups_take_decisions(app, broker):
    topic = broker.topic("TRANSACTION")
    producer = app.producer(topic)
    for _ in range(4):
        producer.send_half(Message(b"rolled back")).rollback()
    committed = [producer.send_half(Message(b"committed")) for _ in range(4)]
    for transaction in committed:
        transaction.commit()

    received = app.simple_consumer(topic, broker.group()).consume(4)
    homes = broker.homes(topic)
    assert {d.id for d in received} == homes.keys() == {t.id for t in committed}
    assert set(homes.values()) == {"a", "b"}


@pytest.mark.needs(Feature.CHECKS_IN_CLUSTER)
def test_both_groups_check_transactions(app, broker):
    topic = broker.topic("TRANSACTION")
    producer = app.producer(topic, lambda _: "COMMIT")
    checked = {producer.send_half(Message(b"open")).id for _ in range(4)}
    assert {d.id for d in app.simple_consumer(topic, broker.group()).consume(4)} == checked
    assert set(broker.homes(topic).values()) == {"a", "b"}


@pytest.mark.needs(Feature.RECALL)
def test_a_recall_finds_the_group_that_holds_the_timer(app, broker):
    topic = broker.topic("DELAY")
    producer = app.producer(topic)
    due = math.ceil(time.time()) + 3600
    receipts = [producer.send(Message(b"later", due=due)) for _ in range(4)]
    assert {timer["broker"] for timer in broker.run("timer", "list", "-t", topic)} == {"a", "b"}
    assert [producer.recall(receipt) for receipt in receipts] == [r.id for r in receipts]
    assert broker.run("timer", "list", "-t", topic) == []


@pytest.mark.kills
@pytest.mark.without_acl
def test_with_a_group_down_only_messages_without_an_order_move(app, broker, language):
    topic = broker.topic("FIFO", queues=2)
    early = app.producer(topic)
    first = {order: early.send(Message(b"first", group=order)).id for order in ORDERS}
    homes = broker.homes(topic)

    app.clients.remove(early)  # Node.js cannot take its leave of a broker that is down.
    broker.servers.replicas[1].process.kill()
    await_replicas(broker.endpoint, "b to be missed", lambda r: [x["broker"] for x in r] == ["a"])
    late = app.producer(topic)  # Its route is from after the loss.
    fails_fast = Feature.FAILS_FAST in language.features
    for producer in (early, late) if fails_fast else (late,):
        taken = []
        for order in ORDERS:
            if fails_fast:
                producer.send(Message(b"no order"))
            with contextlib.suppress(ClientError):
                producer.send(Message(b"second", group=order))
                taken.append(order)
        assert taken == [order for order in ORDERS if homes[first[order]] == "a"]


def test_added_queues_move_no_message_group(app, broker):
    topic = broker.topic("FIFO", queues=2)

    def send_to_all():
        producer = app.producer(topic)
        return [producer.send(Message(b"step", group=order)).id for order in ORDERS]

    before = send_to_all()
    broker.run("topic", "update", topic, "--queues=3")
    after = send_to_all()
    homes = broker.homes(topic)
    assert [homes[id] for id in after] == [homes[id] for id in before]


@pytest.mark.kills
@pytest.mark.needs(Feature.PUSH_CONSUMER)
def test_running_clients_outlive_the_name_server(app, broker, language):
    topic = broker.topic("DELAY")
    producer = app.producer(topic)
    poller = app.simple_consumer(topic, broker.group())
    listener = app.push_consumer(topic, broker.group())
    sent = {producer.send(Message(b"before")).id for _ in range(2)}
    listener.calls(len(sent))

    broker.servers.services[0].process.kill()
    # Push consumers ask for their assignments every 5 s, so by then they have been refused.
    due = math.ceil(time.time()) + 6
    sent |= {producer.send(Message(b"later", due=due)).id for _ in range(2)}
    received = poller.consume(len(sent))
    sent |= {producer.send(Message(b"last")).id for _ in range(2)}
    assert {d.id for d in received + poller.consume(2)} == sent
    if Feature.KEEPS_ASSIGNMENTS in language.features:
        assert {d.id for d in listener.calls(len(sent))} == sent
