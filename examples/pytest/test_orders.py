import pytest
from confluent_kafka import Consumer, Producer


def send(broker, key, value, **settings):
    producer = Producer({"bootstrap.servers": broker.bootstrap_servers, **settings})
    producer.produce("orders", key=key, value=value)
    assert producer.flush(30) == 0


def test_orders_expire_after_a_week(broker):
    broker.call("createTopic", topic="orders")
    send(broker, "ada", "old")
    broker.call("advanceTime", duration="8d")
    send(broker, "ada", "new")
    assert broker.values("orders") == ["new"]


@pytest.mark.parametrize(("is_idempotent", "copies"), [(False, 2), (True, 1)])
def test_a_lost_answer(broker, is_idempotent, copies):
    broker.call("createTopic", topic="orders")
    broker.call("injectFault", request="Produce", topic="orders", drop="after")
    send(broker, "ada", "book", **{"enable.idempotence": is_idempotent})
    assert broker.values("orders") == ["book"] * copies


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_consumer_gets_past_a_fetch_error_and_commits(broker, protocol):
    broker.call("produce", topic="orders", records=[{"key": "ada", "value": "book"}])
    fault = broker.call("injectFault", request="Fetch", topic="orders", error="NOT_LEADER_OR_FOLLOWER")
    settings = {"group.id": "shipping", "group.protocol": protocol, "auto.offset.reset": "earliest"}
    consumer = Consumer({"bootstrap.servers": broker.bootstrap_servers, **settings})
    consumer.subscribe(["orders"])
    assert consumer.poll(30).value() == b"book"
    consumer.close()
    broker.call("waitForGroup", group="shipping")
    assert broker.call("faultHits", id=fault["id"]) == {"hits": 1}
