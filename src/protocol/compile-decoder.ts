import { defaultSource, type NamedField, wireOrder } from './field-source.ts';
import { type Field, type Fields, isNullable, type Layout } from './layout.ts';
import type { Reader } from './reader.ts';

export type Decoder = (reader: Reader) => unknown;

/** Makes one function for each struct and array, so that each sees one shape and no version is tested at run time. */
export function compileDecoder(layout: Layout, version: number): Decoder {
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
