"""kafka-python. test/clients/programs.ts describes the command line."""
import sys
from itertools import islice

from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition

action, address, topic, *rest = sys.argv[1:]


def send(producer, to, keys, prefix=""):
    for answer in [producer.send(to, key=key.encode(), value=(prefix + key).encode()) for key in keys]:
        answer.get()


if action == "produce":
    with KafkaProducer(bootstrap_servers=address) as producer:
        send(producer, topic, rest)
    sys.exit()

group, count, _protocol, mode = rest
settings = {"bootstrap_servers": address, "group_id": group, "auto_offset_reset": "earliest"}
if mode == "read_committed":
    settings["isolation_level"] = mode
if action == "copy":
    settings["enable_auto_commit"] = False
consumer = KafkaConsumer(topic, **settings)
records = list(islice(consumer, int(count)))
values = [record.value.decode() for record in records]
print(*values, sep="\n")

if action == "copy":
    offsets = {TopicPartition(topic, each.partition): OffsetAndMetadata(each.offset + 1, "", -1) for each in records}
    with KafkaProducer(bootstrap_servers=address, transactional_id=group) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        send(producer, f"{topic}-copy", values, f"{mode}-")
        producer.send_offsets_to_transaction(offsets, consumer.group_metadata())
        if mode == "commit":
            producer.commit_transaction()
        else:
            producer.abort_transaction()
consumer.close()
