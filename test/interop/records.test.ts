// Records of Confluent's serializers through a real registry, and exports as DuckDB and pandas read them.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { oddRecords } from '../commands/odd-records.ts';
import { Commands, linesIn } from '../commands/support.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { installed } from '../support/kafka-install.ts';
import { temporaryDir } from '../support/leftovers.ts';
import { outputOf, runCommand } from '../support/run-command.ts';
import { type RegistryProcess, startRegistry } from '../support/schema-registry.ts';

const ORDER =
  '{"id":9223372036854775807,"least":-9223372036854775808,"token":"AP8=","price":"-12345678901234567890.0123",' +
  '"day":"1969-12-31","clock":"23:59:58.000007","at":"2026-01-31T09:30:00.123456Z",' +
  '"uuid":"00000000-0000-0000-0000-000000000001","weight":0.1,"note":"é\\n","either":{"int":5},"state":"PAID",' +
  '"address":{"city":"Brno"},"counts":{"2":[9007199254740993],"1":[],"__proto__":[-1]}}';

const dir = temporaryDir();
let broker: BrokerProcess;
let registry: RegistryProcess;
let klamm: Commands;
let protobufJson: unknown[];

const pythonFile = (name: string) => fileURLToPath(new URL(`python/${name}`, import.meta.url));

async function python(script: string, ...args: string[]) {
  const command = ['env', `PYTHONPATH=${installed('python')}`, 'python3', pythonFile(script), ...args];
  return JSON.parse(await outputOf(runCommand(command)));
}

const decoding = (words: string) => klamm.ok(`${words} --schema-registry ${registry.url}`);
const valuesOf = async (topic: string) =>
  linesIn(await decoding(`consume --topic ${topic} --from-beginning --until-end`));

beforeAll(async () => {
  [broker, registry] = await Promise.all([startKlamm(), startRegistry()]);
  klamm = new Commands(broker.address);
  protobufJson = await python('write_records.py', broker.address, registry.url, dir);
}, 180_000);

afterAll(() => Promise.all([broker?.close(), registry?.close()]));

test('consume decodes Avro with a reference, and JSON, to the last digit', async () => {
  expect(await valuesOf('avro')).toEqual([ORDER]);
  expect(await valuesOf('json')).toEqual(['{"id":9223372036854775807,"city":"New York"}']);
});

test("consume prints Protobuf as Protobuf's own library does, whichever message of the file wrote it", async () => {
  expect((await valuesOf('protobuf')).map((line) => JSON.parse(line))).toEqual(protobufJson);
});

test('the same comes of a schema that was registered as text', async () => {
  const register = async (subject: string, file: string, references: object[]) => {
    const schema = readFileSync(pythonFile(`shop/${file}`), 'utf8');
    const response = await fetch(`${registry.url}/subjects/${subject}/versions`, {
      method: 'POST',
      headers: { 'content-type': 'application/vnd.schemaregistry.v1+json' },
      body: JSON.stringify({ schemaType: 'PROTOBUF', schema, references }),
    });
    expect(response.status).toBe(200);
    return ((await response.json()) as { id: number }).id;
  };
  await register('address-text', 'address.proto', []);
  const id = await register('order-text', 'order.proto', [
    { name: 'shop/address.proto', subject: 'address-text', version: 1 },
  ]);
  const reframed = (await klamm.read('protobuf')).map(
    ({ value, valueBase64 }: { value: string | null; valueBase64?: string }) => {
      const bytes = valueBase64 ? Buffer.from(valueBase64, 'base64') : Buffer.from(value ?? '');
      bytes.writeInt32BE(id, 1);
      return JSON.stringify({ valueBase64: bytes.toString('base64') });
    },
  );
  await klamm.ok('produce --topic protobuf-text --json', reframed.join('\n'));
  expect((await valuesOf('protobuf-text')).map((line) => JSON.parse(line))).toEqual(protobufJson);
});

test('keys and the filters find a record by its decoded key and value', async () => {
  expect(await decoding('keys avro --key alice --value')).toBe(ORDER);
  expect(await decoding('keys avro')).toContain('"alice"');
  expect(await decoding('keys avro --key alice --json')).toContain(`"value": ${ORDER}`);
  const found = await decoding('consume --topic avro,json --from-beginning --until-end --json --contains 2026-01-31');
  expect(linesIn(found)).toEqual([expect.stringContaining(`"value":${ORDER},"valueSchemaId":`)]);
});

test('an id that the registry lacks leaves the bytes, and a wrong path stops the command', async () => {
  await klamm.ok('produce --topic unknown', '\0\0\0\x01\x01rest');
  const words = 'consume --topic unknown --from-beginning --until-end --schema-registry';
  expect(await klamm.run(`${words} ${registry.url}`)).toMatchObject({
    exitCode: 0,
    stdout: '\0\0\0\x01\x01rest\n',
    stderr: expect.stringContaining('the registry has no schema 257'),
  });
  expect(await klamm.rejection(`${words} ${new URL(registry.url).origin}`)).toContain('Check the URL');
});

test('DuckDB and pandas read both kinds of export', async () => {
  await broker.createTopic('odd', {}, 3);
  await broker.createTopic('empty');
  const records = oddRecords('odd');
  await klamm.write('odd', records);
  const files = ['odd.parquet', 'odd.jsonl', 'empty.parquet', 'avro.parquet'];
  for (const file of files) {
    const words = `export --topic ${file.split('.')[0]} --to ${join(dir, file)}`;
    await (file.startsWith('avro') ? decoding(words) : klamm.ok(words));
  }
  const both = (rows: unknown) => ({ duckdb: rows, pandas: rows });
  expect(await python('read_export.py', ...files.map((file) => join(dir, file)))).toEqual([
    both(records),
    both(records),
    both([]),
    both([expect.objectContaining({ key: '"alice"', value: ORDER, valueSchemaId: expect.any(Number) })]),
  ]);
});
