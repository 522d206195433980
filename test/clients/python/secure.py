"""secure.py TOPIC PROPERTIES_AS_JSON: writes a record and reads it in a group, or prints the first error."""
import json
import sys
import time

from confluent_kafka import Consumer, Producer

topic, properties = sys.argv[1], json.loads(sys.argv[2])
deadline = time.monotonic() + 120
errors, deliveries = [], []

producer = Producer({**properties, "error_cb": errors.append, "enable.idempotence": True})
producer.produce(topic, topic, on_delivery=lambda error, _: deliveries.append(error))
while not errors and not deliveries and time.monotonic() < deadline:
    producer.poll(0.05)
if deliveries != [None]:
    error = (errors + deliveries)[0]
    print(error.name(), error.str())
    sys.exit(1)

consumer = Consumer({**properties, "group.id": topic, "auto.offset.reset": "earliest"})
consumer.subscribe([topic])
print(consumer.poll(deadline - time.monotonic()).value().decode())
consumer.close()
