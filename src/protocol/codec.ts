import { assert } from '../platform/errors.ts';
import { ZERO_UUID } from '../platform/uuid.ts';
import { type Decoded, type Encodable, type Field, type Fields, isNullable, isPresent, type Layout } from './layout.ts';
import type { Reader } from './reader.ts';
import { Writer } from './writer.ts';

// What the two compilers share. They only ever see our own tables, so no input reaches the code that they make.

type NamedField = readonly [name: string, field: Field];

/** The fields of one version, as they lie on the wire: in order, and then the tagged ones by tag. */
function wireOrder(fields: Fields, version: number): { plain: NamedField[]; tagged: NamedField[] } {
  const present = Object.entries(fields).filter(([, field]) => isPresent(field, version));
  return {
    plain: present.filter(([, field]) => field.tag === undefined),
    tagged: present.filter(([, field]) => field.tag !== undefined).sort(([, a], [, b]) => (a.tag ?? 0) - (b.tag ?? 0)),
  };
}

/** An expression for a field's default. */
function defaultSource(field: Field): string {
  const { type, default: given } = field;
  if (given !== undefined) return typeof given === 'string' ? JSON.stringify(given) : String(given);
  if (field.array) return '[]';
  if (typeof type === 'object') {
    return `{ ${Object.entries(type).map(([name, inner]) => `${name}: ${defaultSource(inner)}`)} }`;
  }
  if (type === 'bytes' || type === 'records') return 'Buffer.alloc(0)';
  if (type === 'uuid') return `'${ZERO_UUID}'`;
  if (type === 'string') return "''";
  return type === 'bool' ? 'false' : '0';
}

type Encoder = (writer: Writer, value: object) => void;

/** Makes one function for each struct, so that no version is tested at run time. */
function compileEncoder(layout: Layout, version: number): Encoder {
  const isFlexible = version >= layout.flexibleFrom;
  const functions: string[] = [];

  /** Statements that write the variable `from`. */
  function value(name: string, field: Field, from: string): string {
    const { type } = field;
    const nullable = isNullable(field, version);
    const guard = nullable ? '' : `assert(${from} !== null, '${layout.name} v${version} has no null in ${name}');\n`;
    if (field.array) {
      // See `encodeAhead`.
      const ahead = typeof type === 'object' ? `if (${from}?.encoded) writer.raw(${from}.encoded); else` : '';
      return `${guard}writer.length(${from} === null ? -1 : ${from}.length, ${isFlexible});
        ${ahead} if (${from} !== null) for (const item of ${from}) { ${value(name, { type }, 'item')} }`;
    }
    if (typeof type === 'object') {
      const write = `${struct(type)}(writer, ${from});`;
      const absent = field.tag === undefined ? -1 : 0;
      return nullable ? `writer.int8(${from} === null ? ${absent} : 1);\nif (${from} !== null) ${write}` : write;
    }
    if (type === 'string') return `${guard}writer.string(${from}, ${isFlexible});`;
    if (type === 'bytes' || type === 'records') return `${guard}writer.blob(${from}, ${isFlexible});`;
    return `writer.${type}(${from});`;
  }

  /** An expression for whether `from` is set to something other than the default. */
  function isSet(field: Field, from: string): string {
    const { type } = field;
    let differs = `${from} !== ${defaultSource(field)}`;
    if (field.default !== null && (field.array || type === 'bytes')) {
      differs = `${from}?.length !== 0`;
    } else if (field.default !== null && typeof type === 'object') {
      const inner = Object.entries(type).filter(([, each]) => isPresent(each, version));
      differs = [`${from} === null`, ...inner.map(([name, each]) => isSet(each, `${from}.${name}`))].join(' || ');
    }
    return `(${from} !== undefined && (${differs}))`;
  }

  function tags(tagged: NamedField[]): string[] {
    return [
      ...tagged.map(([name, field]) => `const has${field.tag} = ${isSet(field, `struct.${name}`)};`),
      `writer.uvarint(${[0, ...tagged.map(([, field]) => `has${field.tag}`)].join(' + ')});`,
      ...tagged.map(
        ([name, field]) => `if (has${field.tag}) {
          writer.uvarint(${field.tag});
          const start = writer.reserve(1), field = struct.${name};
          ${value(name, field, 'field')}
          writer.prefixSize(start);
        }`,
      ),
    ];
  }

  function struct(fields: Fields): string {
    const { plain, tagged } = wireOrder(fields, version);
    const statements = plain.map(([name, field]) => {
      return `{ const { ${name}: field = ${defaultSource(field)} } = struct;\n${value(name, field, 'field')} }`;
    });
    if (isFlexible) statements.push(...tags(tagged));
    const name = `write${functions.length}`;
    functions.push(`function ${name}(writer, struct) {\n${statements.join('\n')}\n}`);
    return name;
  }

  const root = struct(layout.fields);
  return new Function('assert', `'use strict';\n${functions.join('\n')}\nreturn ${root};`)(assert) as Encoder;
}

export type Decoder = (reader: Reader) => unknown;

/** Makes one function for each struct and array, so that each sees one shape and no version is tested at run time. */
function compileDecoder(layout: Layout, version: number): Decoder {
  const isFlexible = version >= layout.flexibleFrom;
  const length = (classic: string): string => (isFlexible ? 'reader.uvarint() - 1' : `reader.${classic}()`);
  const functions: string[] = [];

  function define(body: string): string {
    const name = `read${functions.length}`;
    functions.push(`function ${name}(reader) {\n${body}\n}`);
    return `${name}(reader)`;
  }

  function value(name: string, field: Field): string {
    const { type } = field;
    const nullable = isNullable(field, version);
    const onNull = nullable ? 'null' : `reader.fail('${layout.name} has a null in ${name}')`;
    if (field.array) {
      return define(`const count = ${length('int32')};
        if (count < 0) return ${onNull};
        reader.admit(count);
        const items = new Array(count);
        for (let index = 0; index < count; index++) items[index] = ${value(name, { type })};
        return items;`);
    }
    // A null struct is marked by -1, or in a tag by 0.
    if (typeof type === 'object') return nullable ? `(reader.int8() <= 0 ? null : ${struct(type)})` : struct(type);
    if (type === 'string') return `(reader.text(${length('int16')}) ?? ${onNull})`;
    if (type === 'bytes' || type === 'records') return `(reader.blob(${length('int32')}) ?? ${onNull})`;
    return `reader.${type}()`;
  }

  function tags(tagged: NamedField[]): string {
    if (tagged.length === 0) return 'reader.skipTags();';
    const known = tagged.map(([name, field]) => `if (tag === ${field.tag}) struct.${name} = ${value(name, field)};`);
    return `for (let count = reader.uvarint(); count > 0; count--) {
      const tag = reader.uvarint();
      const outerEnd = reader.enterTag();
      ${known.join('\n')}
      reader.leaveTag(outerEnd);
    }`;
  }

  function struct(fields: Fields): string {
    const { plain, tagged } = wireOrder(fields, version);
    // A literal's properties are evaluated in order, which is the wire's.
    const properties = Object.entries(fields).map(([name, field]) => {
      return `${name}: ${plain.some(([plainName]) => plainName === name) ? value(name, field) : defaultSource(field)}`;
    });
    return define(`const struct = { ${properties.join(',\n')} };\n${isFlexible ? tags(tagged) : ''}\nreturn struct;`);
  }

  const root = struct(layout.fields);
  return new Function(`'use strict';\n${functions.join('\n')}\nreturn (reader) => ${root};`)() as Decoder;
}

function onFirstUse<T>(compile: (layout: Layout, version: number) => T): (layout: Layout, version: number) => T {
  const compiled = new Map<Layout, T[]>();
  return (layout, version) => {
    let versions = compiled.get(layout);
    if (!versions) {
      versions = [];
      compiled.set(layout, versions);
    }
    versions[version] ??= compile(layout, version);
    return versions[version];
  };
}

const decoderOf = onFirstUse(compileDecoder);
const encoderOf = onFirstUse(compileEncoder);

/** The caller has checked the version. Bytes and records in the result are borrowed from the reader's buffer. */
export function decode<L extends Layout>(layout: L, version: number, reader: Reader): Decoded<L> {
  reader.beginMessage();
  return decoderOf(layout, version)(reader) as Decoded<L>;
}

/** Fields that the version lacks are dropped. */
export function encode<L extends Layout>(layout: L, version: number, value: Encodable<L>, writer: Writer): void {
  encoderOf(layout, version)(writer, value);
}

const recordWriter = new Writer();

/** A coordinator's key or value: an int16, which is its type or its version, and then its fields. */
export function encodeAfter<L extends Layout>(prefix: number, layout: L, version: number, value: Encodable<L>): Buffer {
  recordWriter.reset();
  recordWriter.int16(prefix);
  encode(layout, version, value, recordWriter);
  return recordWriter.toBuffer();
}
