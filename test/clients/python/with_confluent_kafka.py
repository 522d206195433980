"""confluent-kafka, which wraps librdkafka. test/clients/programs.ts describes the command line."""
import sys

from confluent_kafka import Consumer, KafkaException, Producer

action, address, topic, *rest = sys.argv[1:]


def check(error, _message=None):
    if error:
        raise KafkaException(error)


def send(producer, to, keys, prefix=""):
    for key in keys:
        producer.produce(to, key=key, value=prefix + key, on_delivery=check)
    producer.flush()


if action == "produce":
    send(Producer({"bootstrap.servers": address}), topic, rest)
    sys.exit()

group, count, protocol, mode = rest
# It reads only committed records by default.
settings = {"bootstrap.servers": address, "group.id": group, "auto.offset.reset": "earliest"}
if protocol == "consumer":
    settings["group.protocol"] = protocol
if action == "copy":
    settings["enable.auto.commit"] = False
consumer = Consumer(settings)
consumer.subscribe([topic])
values = []
while len(values) < int(count):
    message = consumer.poll(0.2)
    if message is not None:
        check(message.error())
        values.append(message.value().decode())
print(*values, sep="\n")

if action == "copy":
    producer = Producer({"bootstrap.servers": address, "transactional.id": group})
    producer.init_transactions()
    producer.begin_transaction()
    send(producer, f"{topic}-copy", values, f"{mode}-")
    producer.send_offsets_to_transaction(consumer.position(consumer.assignment()), consumer.consumer_group_metadata())
    if mode == "commit":
        producer.commit_transaction()
    else:
        producer.abort_transaction()
consumer.close()
