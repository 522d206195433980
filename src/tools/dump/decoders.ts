import { KlammError } from '../../platform/errors.ts';
import type { Shown } from './items.ts';
import { javaText, type Long } from './java.ts';
import { ExactReader } from './message.ts';

export type Decoder = (
  key: Buffer | null,
  value: Buffer | null,
  offset: Long,
) => { key: Shown | undefined; value: Shown | undefined };

const number = (value: Long): Shown => ({ text: String(value), json: value });

const CLASSES: ReadonlyMap<string, (bytes: Buffer) => Shown> = new Map([
  ['StringDecoder', (bytes: Buffer): Shown => ({ text: javaText(bytes) })],
  ['IntegerDecoder', (bytes) => number(new ExactReader(bytes).int32())],
  ['LongDecoder', (bytes) => number(new ExactReader(bytes).int64())],
  // Kafka prints the array's address.
  ['DefaultDecoder', (bytes) => ({ text: bytes.toString('hex'), json: bytes.toString('hex') })],
]);

function decoderNamed(className: string): (bytes: Buffer) => Shown {
  const decoder = CLASSES.get(className.replace(/^(org\.apache\.kafka\.tools\.api|kafka\.serializer)\./, ''));
  if (decoder) return decoder;
  throw new KlammError(
    'KLAMM_BAD_VALUE',
    `Klamm cannot load the Java class ${className}. Name one of ${[...CLASSES.keys()].join(', ')}, or decode the output of --json.`,
  );
}

export function classDecoder(keyClass = 'StringDecoder', valueClass = 'StringDecoder'): Decoder {
  const [showKey, showValue] = [decoderNamed(keyClass), decoderNamed(valueClass)];
  return (key, value) => ({ key: key ? showKey(key) : undefined, value: value ? showValue(value) : undefined });
}

/** A record that a decoder cannot read gets a remark in its place, and the dump goes on. */
export function skipped(error: unknown, where: string): Shown {
  if (!(error instanceof KlammError)) throw error;
  const text = `Error at ${where}, skipping. ${error.message}`;
  return { text, json: { error: error.message } };
}
