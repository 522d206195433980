// Damaged records and registries that fail. test/interop/records.test.ts has a real registry and real serializers.
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { type Clock, systemClock } from '../../src/platform/time/clock.ts';
import { SchemaRegistry } from '../../src/schemas/registry.ts';
import { seededRandom } from '../support/random.ts';

const hasty: Clock = { ...systemClock, after: (_, work) => systemClock.after(0, work) };
const framed = (hex: string, id = 1) => Buffer.from(`00${id.toString(16).padStart(8, '0')}${hex}`, 'hex');

async function serve(listener: RequestListener) {
  const server = createServer(listener);
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
  onTestFinished(() => void server.close());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

async function registryWith(schema: unknown, schemaType?: string) {
  const body = JSON.stringify({ schemaType, schema: schemaType ? schema : JSON.stringify(schema) });
  return new SchemaRegistry(await serve((_, response) => response.end(body)), hasty);
}

const LIST = { type: 'record', name: 'List', fields: [{ name: 'next', type: ['null', 'List'], default: 'wrong' }] };

test.for<[unknown, string, string]>([
  ['bytes', '00ff', '"AP8="'],
  ['double', '000000000000f87f', '"NaN"'],
  [{ type: 'array', items: 'int' }, '0304020400', '[1,2]'],
  [{ type: 'long', logicalType: 'timestamp-nanos' }, '01', '"1969-12-31T23:59:59.999999999Z"'],
  [{ type: 'long', logicalType: 'local-timestamp-millis' }, '02', '"1970-01-01T00:00:00.001"'],
  [{ type: 'long', logicalType: 'timestamp-millis' }, 'feffffffffffffffff01', '9223372036854775807'],
  [{ type: 'int', logicalType: 'time-millis' }, '01', '-1'],
  [{ type: 'fixed', name: 'D', size: 2, logicalType: 'decimal', precision: 4, scale: 3 }, 'fffb', '"-0.005"'],
  [
    [
      'int',
      {
        type: 'record',
        name: 'Value',
        namespace: 'my-db.1st',
        fields: [
          { name: 'é"__x1x', type: { type: 'enum', name: 'E', symbols: ['a b'] } },
          { name: 'again', type: 'my-db.1st.E' },
          { name: 'anew', type: { type: 'enum', name: 'E', symbols: ['c'] } },
        ],
      },
    ],
    '02000000',
    '{"my-db.1st.Value":{"é\\"__x1x":"a b","again":"a b","anew":"c"}}',
  ],
  [LIST, '0200', '{"next":{"next":null}}'],
])('decodes Avro: %j', async ([schema, hex, json]) => {
  expect(await (await registryWith(schema)).decode(framed(hex))).toEqual({ schemaId: 1, type: 'AVRO', json });
});

test.for<[unknown, string, string, string?]>([
  [{ type: 'array', items: 'null' }, 'feffffffffffff0f', 'more than 4000000 values'],
  [LIST, '02'.repeat(5000), 'nested more than'],
  ['string', '0661', 'ends too early'],
  ['string', '02ff', 'not UTF-8'],
  ['int', '0202', 'bytes after its end'],
  ['Missing', '00', 'schema 1 cannot be used'],
  ['syntax = "proto3"; message A {}', '0202', 'names a message', 'PROTOBUF'],
  ['syntax = "proto3"; import "b.proto"; message A { B b = 1; }', '00', 'schema 1 cannot be used', 'PROTOBUF'],
  ['{}', '7b', 'not JSON', 'JSON'],
])('says why it cannot decode: %j', async ([schema, hex, problem, type]) => {
  expect((await (await registryWith(schema, type)).decode(framed(hex)))?.problem).toContain(problem);
});

test("knows the types that Connect's converter imports without a reference, and passes over custom options", async () => {
  const schema = `syntax = "proto2"; package a.b;
    import "confluent/meta.proto"; import "confluent/type/decimal.proto"; import "google/protobuf/descriptor.proto";
    extend google.protobuf.FieldOptions { optional string unit = 5000; }
    message A {
      optional confluent.type.Decimal price = 1 [(confluent.field_meta) = { params: [{ key: "scale", value: "2" }] }];
      optional int32 unset = 2 [default = 5, (unit) = ") = {", (confluent.field_meta).params = [{ key: "]" }]];
      required int32 zero = 3;
    }`;
  const decoded = await (await registryWith(schema, 'PROTOBUF')).decode(framed('000a050a017b18021800'));
  expect(decoded).toMatchObject({ json: '{"price":"1.23","zero":0}' });
});

test('any bytes give JSON or a problem', async () => {
  const fields = [['null', 'float', 'A'], { type: 'map', values: 'long' }, { type: 'enum', name: 'E', symbols: ['X'] }];
  const proto =
    'syntax = "proto3"; message A { A a = 1; map<sint64, bytes> m = 2; repeated float f = 3; string s = 4; }';
  const registries = [
    await registryWith({
      type: 'record',
      name: 'A',
      fields: fields.map((type, index) => ({ name: `f${index}`, type })),
    }),
    await registryWith(proto, 'PROTOBUF'),
  ];
  const random = seededRandom(1);
  for (const registry of registries) {
    let decodedCount = 0;
    for (let round = 0; round < 3000; round++) {
      const payload = Buffer.from(
        random.bytes(random.below(12)).map((byte) => (byte < 100 ? 0 : byte < 230 ? byte % 36 : byte)),
      );
      const { json } = (await registry.decode(framed(payload.toString('hex')))) ?? {};
      if (json !== undefined && JSON.parse(json)) decodedCount++;
    }
    expect(decodedCount).toBeGreaterThan(5);
  }
});

test('asks once for each schema, and never for bytes that are not framed', async () => {
  const paths: unknown[] = [];
  const url = await serve((request, response) => {
    paths.push(request.url);
    response.writeHead(404).end('{"error_code":40403}');
  });
  const registry = new SchemaRegistry(`${url}/base/`, hasty);
  for (const bytes of ['', 'plain text', '\0\0\0\x01', '\0\0\0\0\0\0\0\x05'])
    expect(await registry.decode(Buffer.from(bytes))).toBeUndefined();
  await Promise.all([registry.decode(framed('00', 9)), registry.decode(framed('00', 9))]);
  expect(await registry.decode(framed('00', 9))).toEqual({ schemaId: 9, problem: 'the registry has no schema 9' });
  expect(paths).toEqual(['/base/schemas/ids/9']);
});

test('sends a password from the URL or a property, and repeats it in no error', async () => {
  const url = await serve(({ headers }, response) => {
    response
      .writeHead(headers.authorization === `Basic ${btoa('ann:p@ss,')}` ? 200 : 401)
      .end('{"schema":"\\"int\\""}');
  });
  const decode = (userInfo: string, properties?: Map<string, string>) =>
    new SchemaRegistry(url.replace('//', `//${userInfo}`), hasty, properties).decode(framed('02'));
  expect(await decode('ann:p%40ss,@')).toMatchObject({ json: '1' });
  expect(await decode('', new Map([['basic.auth.user.info', 'ann:p@ss,']]))).toMatchObject({ json: '1' });
  await expect(decode('')).rejects.toThrow('asks for a user and a password');
  await expect(decode('ann:secret@')).rejects.toThrow(`The schema registry at ${url} rejected the credentials`);
});

test('a registry that is down is an error, until it or another is up', async () => {
  let failures = 4;
  const dead = await serve((request) => request.destroy());
  const shaky = await serve((_, response) =>
    response.writeHead(failures-- > 0 ? 503 : 200).end('{"schema":"\\"int\\""}'),
  );
  const registry = new SchemaRegistry(`${dead},${shaky}`, hasty);
  await expect(registry.decode(framed('02'))).rejects.toThrow(/cannot be reached.*status 503/);
  expect(await registry.decode(framed('02'))).toMatchObject({ json: '1' });
});
