// What the two compilers share. They only ever see our own tables, so no input reaches the code that they make.
import { ZERO_UUID } from '../platform/uuid.ts';
import { type Field, type Fields, isPresent } from './layout.ts';

export type NamedField = readonly [name: string, field: Field];

/** The fields of one version, as they lie on the wire: in order, and then the tagged ones by tag. */
export function wireOrder(fields: Fields, version: number): { plain: NamedField[]; tagged: NamedField[] } {
  const present = Object.entries(fields).filter(([, field]) => isPresent(field, version));
  return {
    plain: present.filter(([, field]) => field.tag === undefined),
    tagged: present.filter(([, field]) => field.tag !== undefined).sort(([, a], [, b]) => (a.tag ?? 0) - (b.tag ?? 0)),
  };
}

/** An expression for a field's default. */
export function defaultSource(field: Field): string {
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
