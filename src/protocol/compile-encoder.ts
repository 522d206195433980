import { assert } from '../platform/errors.ts';
import { defaultSource, type NamedField, wireOrder } from './field-source.ts';
import { type Field, type Fields, isNullable, isPresent, type Layout } from './layout.ts';
import type { Writer } from './writer.ts';

export type Encoder = (writer: Writer, value: object) => void;

/** Makes one function for each struct, so that no version is tested at run time. */
export function compileEncoder(layout: Layout, version: number): Encoder {
  const isFlexible = version >= layout.flexibleFrom;
  const functions: string[] = [];

  /** Statements that write the variable `from`. */
  function value(name: string, field: Field, from: string): string {
    const { type } = field;
    const nullable = isNullable(field, version);
    const guard = nullable ? '' : `assert(${from} !== null, '${layout.name} v${version} has no null in ${name}');\n`;
    if (field.array) {
      return `${guard}writer.length(${from} === null ? -1 : ${from}.length, ${isFlexible});
        if (${from} !== null) for (const item of ${from}) { ${value(name, { type }, 'item')} }`;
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
          const start = writer.at, field = struct.${name};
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
