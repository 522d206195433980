// A payload begins with the path to its message type in the schema's file: a count, and as many indexes, all zigzag
// varints. A count of 0 stands for the first message. The JSON is that of Protobuf's own mapping, with the file's names.
import type * as Protobuf from 'protobufjs';
import { lazy, loadPackage } from '../platform/lazy.ts';
import {
  bytesJson,
  dateTimeText,
  decimalJson,
  doubleJson,
  MAX_DEPTH,
  type PayloadDecoder,
  shortestFloat,
} from './json-text.ts';

const protobuf = lazy(() => loadPackage<typeof Protobuf>('protobufjs'));

type Message = Record<string, unknown>;

interface FileDescriptor {
  package: string;
  syntax: string;
  edition: number;
  dependency: string[];
  messageType: unknown[];
  enumType: unknown[];
}

type FromDescriptor = { fromDescriptor(descriptor: unknown, edition: string): Protobuf.ReflectionObject };

/** Registries know these files without a reference. The library has those under `google/protobuf`. */
const BUILT_IN = new Map(
  Object.entries({
    'confluent/type/decimal': 'message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }',
    'google/type/date': 'message Date { int32 year = 1; int32 month = 2; int32 day = 3; }',
    'google/type/decimal': 'message Decimal { string value = 1; }',
    'google/type/latlng': 'message LatLng { double latitude = 1; double longitude = 2; }',
    'google/type/money': 'message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }',
    'google/type/timeofday':
      'message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }',
  }).map(([path, text]) => [`${path}.proto`, `syntax = "proto3"; package ${path.split('/', 2).join('.')}; ${text}`]),
);

const messagesIn = (nested: readonly Protobuf.ReflectionObject[]): Protobuf.Type[] =>
  nested.filter((each) => each instanceof protobuf().Type);

/** Some registries return a schema as Python's and .NET's clients send it: a FileDescriptorProto in base64. */
function parseDescriptor(base64: string): Pick<Protobuf.IParserResult, 'root' | 'package' | 'imports'> {
  const { FileDescriptorProto } = loadPackage<{ FileDescriptorProto: Protobuf.Type }>('protobufjs/ext/descriptor');
  const file = FileDescriptorProto.decode(Buffer.from(base64, 'base64')) as unknown as FileDescriptor;
  const { Root, Type, Enum } = protobuf();
  const root = new Root();
  const space = file.package ? root.define(file.package) : root;
  const edition = file.syntax === 'editions' ? '2023' : file.syntax || 'proto2';
  for (const each of file.messageType) space.add((Type as unknown as FromDescriptor).fromDescriptor(each, edition));
  for (const each of file.enumType) space.add((Enum as unknown as FromDescriptor).fromDescriptor(each, edition));
  return { root, package: file.package || undefined, imports: file.dependency };
}

const OPTION_TOKENS = /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\/\/.*|\/\*[\s\S]*?\*\/|\)[\w.]*\s*=\s*[{[]|[{}[\]]/g;

/** The parser rejects a list of messages in a custom option, which Connect's converter writes. No such value matters here. */
function withoutCustomValues(text: string): string {
  let [kept, from, depth] = ['', 0, 0];
  for (const { 0: token, index } of text.matchAll(OPTION_TOKENS)) {
    if (depth === 0 && token.startsWith(')'))
      [kept, depth] = [`${kept}${text.slice(from, index + token.length - 1)}0`, 1];
    else if (depth > 0 && (token === '{' || token === '[')) depth++;
    else if (depth > 0 && (token === '}' || token === ']') && --depth === 0) from = index + 1;
  }
  return kept + text.slice(from);
}

/** Adds a file, and the built-in files that it imports. Returns the file's own messages, in order. */
function addFile(root: Protobuf.Root, text: string, imported: Set<string>): Protobuf.Type[] {
  const { parse, common, Field } = protobuf();
  const file = /^[\w+/]+={0,2}$/.test(text)
    ? parseDescriptor(text)
    : parse(withoutCustomValues(text), { keepCase: true });
  for (const path of file.imports ?? []) {
    if (imported.has(path)) continue;
    imported.add(path);
    const [known, builtIn] = [common.get(path), BUILT_IN.get(path)];
    if (known?.nested) root.addJSON(known.nested);
    else if (builtIn) addFile(root, builtIn, imported);
  }
  const [from, to] = [file.root, root].map((each) => (file.package ? each.define(file.package) : each));
  const declared = [...(from?.nestedArray ?? [])];
  for (const each of declared) if (each instanceof Field || !to?.get(each.name)) to?.add(each);
  return messagesIn(declared);
}

const bigintOf = (long: unknown): bigint => BigInt(`${long}`);

/** A fraction of a second has 0, 3, 6 or 9 digits. */
const shortFraction = (text: string): string => text.replace(/(000)+$/, '').replace(/\.$/, '');

function wellKnownJson({ fullName, fieldsArray }: Protobuf.Type, message: Message): string | undefined {
  if (fullName === '.confluent.type.Decimal') return decimalJson(bufferOf(message.value), Number(message.scale));
  const name = fullName.startsWith('.google.protobuf.') ? fullName.slice('.google.protobuf.'.length) : '';
  if (name === 'Timestamp' || name === 'Duration') {
    const nanos = bigintOf(message.seconds) * 1_000_000_000n + bigintOf(message.nanos);
    const time = name === 'Timestamp' ? dateTimeText(nanos, 9) : undefined;
    if (name === 'Timestamp') return time && `"${shortFraction(time)}Z"`;
    const digits = `${nanos < 0n ? -nanos : nanos}`.padStart(10, '0');
    return `"${nanos < 0n ? '-' : ''}${shortFraction(`${digits.slice(0, -9)}.${digits.slice(-9)}`)}s"`;
  }
  if (!/^(Struct|(List|Double|Float|U?Int(32|64)|Bool|String|Bytes)?Value)$/.test(name)) return undefined;
  const field = fieldsArray.find((each) => name !== 'Value' || Object.hasOwn(message, each.name));
  return field ? fieldJson(field, message[field.name]) : 'null';
}

const bufferOf = (bytes: unknown): Buffer => (Buffer.isBuffer(bytes) ? bytes : Buffer.alloc(0));

function valueJson({ type, resolvedType }: Protobuf.FieldBase, value: unknown): string {
  if (resolvedType instanceof protobuf().Type)
    return messageJson(resolvedType, (value ?? resolvedType.create()) as Message);
  if (resolvedType?.fullName === '.google.protobuf.NullValue') return 'null';
  if (resolvedType) return JSON.stringify(resolvedType.valuesById[Number(value)] ?? value);
  if (type === 'bytes') return bytesJson(bufferOf(value));
  if (type === 'float') return doubleJson(shortestFloat(Number(value)));
  if (type === 'double') return doubleJson(Number(value));
  return type.endsWith('64') ? `"${value}"` : JSON.stringify(value);
}

function fieldJson(field: Protobuf.FieldBase, value: unknown): string {
  const { MapField, Type, util } = protobuf();
  if (field instanceof MapField) {
    const isUnsigned = /^(uint|fixed)64$/.test(field.keyType);
    // The library stores a 64-bit key as eight characters.
    const keyOf = (key: string): string =>
      field.keyType.endsWith('64') && key.length === 8 ? `${util.longFromHash(key, isUnsigned)}` : key;
    const entries = Object.entries(value as Message);
    return `{${entries.map(([key, item]) => `${JSON.stringify(keyOf(key))}:${valueJson(field, item)}`).join()}}`;
  }
  if (!field.repeated) return valueJson(field, value);
  const entry = field.resolvedType;
  const isMap = entry instanceof Type && (entry.options?.map_entry || entry.options?.mapEntry);
  const [ofKey, ofValue] = isMap ? [entry.fieldsById[1], entry.fieldsById[2]] : [];
  if (!ofKey || !ofValue) return `[${(value as unknown[]).map((item) => valueJson(field, item)).join()}]`;
  const pair = (item: Message): string =>
    `${JSON.stringify(`${item[ofKey.name]}`)}:${valueJson(ofValue, item[ofValue.name])}`;
  return `{${(value as Message[]).map(pair).join()}}`;
}

/** A field is left out only if the message can tell that it is not set. */
function messageJson(type: Protobuf.Type, message: Message): string {
  const known = wellKnownJson(type, message);
  if (known !== undefined) return known;
  let text = '';
  for (const field of type.fieldsArray) {
    const isSingle = !field.repeated && !field.map;
    const hasPresence = isSingle && (field.hasPresence || field.resolvedType instanceof protobuf().Type);
    if (hasPresence && !Object.hasOwn(message, field.name)) continue;
    text += `${text && ','}${JSON.stringify(field.name)}:${fieldJson(field, message[field.name])}`;
  }
  return `{${text}}`;
}

/** `files` has the text of each import, by its path. */
export function protobufDecoder(schema: string, files: ReadonlyMap<string, string>): PayloadDecoder {
  const { Root, Reader } = protobuf();
  const [root, imported] = [new Root(), new Set(files.keys())];
  for (const text of files.values()) addFile(root, text, imported);
  const messages = addFile(root, schema, imported);
  // These extend a type that is not loaded, as each custom option does.
  for (const field of [...root.deferred]) field.parent?.remove(field);
  root.resolveAll();
  return (payload) => {
    const reader = Reader.create(payload);
    const count = reader.sint32();
    let type = count === 0 ? messages[0] : undefined;
    for (let depth = 0; depth < Math.min(count, MAX_DEPTH) && (depth === 0 || type); depth++)
      type = (type ? messagesIn(type.nestedArray) : messages)[reader.sint32()];
    if (!type) throw new Error('it names a message that the schema lacks');
    return messageJson(type, type.decode(reader) as unknown as Message);
  };
}
