"""Writes the topics avro, protobuf and json with Confluent's serializers: write_records.py BROKER REGISTRY SCRATCH.

It prints Protobuf's own JSON for each Protobuf record.
"""
import json
import sys
from datetime import date, datetime, time, timezone
from decimal import Decimal
from importlib.resources import files
from pathlib import Path
from uuid import UUID

from confluent_kafka import Producer
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.json_format import MessageToDict
from grpc_tools import protoc

broker, url, scratch = sys.argv[1:]
registry = SchemaRegistryClient({"url": url})
producer = Producer({"bootstrap.servers": broker, "enable.metrics.push": False})
# Later serializers ask for each topic's subject, which this registry cannot tell.
CONFIG = {"subject.name.strategy.type": "TOPIC"}


def send(topic, serializer, value, key=None):
    producer.produce(topic, serializer(value, SerializationContext(topic, MessageField.VALUE)), key, partition=0)


def record(name, **fields):
    return {"type": "record", "name": name, "namespace": "shop", "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def logical(base, name, **more):
    return {"type": base, "logicalType": name, **more}


registry.register_schema("avro-address", Schema(json.dumps(record("Address", city="string")), "AVRO"))
order = record(
    "Order",
    id="long",
    least="long",
    token="bytes",
    price=logical("bytes", "decimal", precision=30, scale=4),
    day=logical("int", "date"),
    clock=logical("long", "time-micros"),
    at=logical("long", "timestamp-micros"),
    uuid=logical("string", "uuid"),
    weight="float",
    note=["null", "string"],
    either=["null", "int", "string"],
    state={"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]},
    address="shop.Address",
    counts={"type": "map", "values": {"type": "array", "items": "long"}},
)
schema = Schema(json.dumps(order), "AVRO", [SchemaReference("shop.Address", "avro-address", 1)])
key = AvroSerializer(registry, '"string"', conf=CONFIG)("alice", SerializationContext("avro", MessageField.KEY))
value = {
    "id": 2**63 - 1,
    "least": -(2**63),
    "token": b"\x00\xff",
    "price": Decimal("-12345678901234567890.0123"),
    "day": date(1969, 12, 31),
    "clock": time(23, 59, 58, 7),
    "at": datetime(2026, 1, 31, 9, 30, 0, 123456, timezone.utc),
    "uuid": UUID(int=1),
    "weight": 0.1,
    "note": "é\n",
    "either": 5,
    "state": "PAID",
    "address": {"city": "Brno"},
    "counts": {"2": [2**53 + 1], "1": [], "__proto__": [-1]},
}
send("avro", AvroSerializer(registry, schema, conf=CONFIG), value, key)

document = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Order", "type": "object", "properties": {"id": {"type": "integer"}}}
send("json", JSONSerializer(json.dumps(document), registry, conf=CONFIG), {"id": 2**63 - 1, "city": "New York"})

here = Path(__file__).parent
includes = [f"-I{here}", f"-I{files('grpc_tools') / '_proto'}"]
assert protoc.main(["protoc", *includes, f"--python_out={scratch}", *map(str, here.glob("shop/*.proto"))]) == 0
sys.path.insert(0, scratch)
from shop.order_pb2 import Order, Ping

full = Order(
    id=-(2**63),
    unsigned=2**64 - 1,
    fixed=2**53 + 1,
    token=b"\x00\xff",
    state="PAID",
    address={"city_name": "Brno"},
    lines=[{"sku": "a", "weight": 0.1}, {}],
    names={-(2**62): "low", 0: "zero"},
    by_sku={"a": {"sku": "a"}},
    discount=0,
    cash="",
    at={"seconds": -1, "nanos": 120_000},
    took={"seconds": -3, "nanos": -5},
    boxed={"value": 2**63 - 1},
    ratio=float("inf"),
    steps=[-1, 1],
)
full.extra.update({"list": [1.5, None, "x", {"deep": True}]})
messages = [Ping(count=1), full, Order(), Order.Line(sku="nested")]
for message in messages:
    send("protobuf", ProtobufSerializer(type(message), registry, CONFIG), message)
assert producer.flush(20) == 0
options = {"preserving_proto_field_name": True, "always_print_fields_with_no_presence": True}
print(json.dumps([MessageToDict(message, **options) for message in messages]))
