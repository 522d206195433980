import { parseSize, parseTime } from '../../config/units.ts';
import { KlammError } from '../../platform/errors.ts';
import { classDecoder, type Decoder } from '../dump/decoders.ts';
import type { DumpOptions } from '../dump/dump.ts';
import type { Filter } from '../dump/log-file.ts';

/** Of several, Kafka takes the first in this order. */
const DECODER_FLAGS = [
  'offsetsDecoder',
  'transactionLogDecoder',
  'clusterMetadataDecoder',
  'remoteLogMetadataDecoder',
  'shareGroupStateDecoder',
] as const;

type Switch =
  | (typeof DECODER_FLAGS)[number]
  | 'deepIteration'
  | 'printDataLog'
  | 'skipRecordMetadata'
  | 'verifyIndexOnly'
  | 'indexSanityCheck'
  | 'json';

export type DumpFlags = Partial<Record<Switch, true>> &
  Partial<Record<'files' | 'maxBytes' | keyof Filter, string>> &
  Partial<Record<'keyDecoderClass' | 'valueDecoderClass', string | true>> & { maxMessageSize: string };

function parseOffset(text: string): number {
  if (/^\d+$/.test(text) && Number.isSafeInteger(Number(text))) return Number(text);
  throw new KlammError('KLAMM_BAD_VALUE', `"${text}" is not an offset. Give a whole number from 0 on.`);
}

function filterOf({ fromOffset, toOffset, fromTime, toTime, key }: DumpFlags): Filter | undefined {
  const offset = (text?: string): number | undefined => (text === undefined ? text : parseOffset(text));
  const time = (text?: string): number | undefined => (text === undefined ? text : parseTime(text, Date.now()));
  const filter = {
    fromOffset: offset(fromOffset),
    toOffset: offset(toOffset),
    fromTime: time(fromTime),
    toTime: time(toTime),
    key,
  };
  if (Number(filter.fromOffset) > Number(filter.toOffset) || Number(filter.fromTime) > Number(filter.toTime)) {
    throw new KlammError('KLAMM_BAD_VALUE', 'A range ends before it begins. Swap the values of --from and --to.');
  }
  return Object.values(filter).some((value) => value !== undefined) ? filter : undefined;
}

async function decoderOf(flags: DumpFlags): Promise<Decoder | undefined> {
  const internal = DECODER_FLAGS.find((name) => flags[name]);
  if (internal) return (await import('../dump/internal-decoders.ts')).INTERNAL_DECODERS[internal];
  const classes = [flags.keyDecoderClass, flags.valueDecoderClass];
  if (!flags.printDataLog && [...classes, flags.key].every((each) => each === undefined)) return undefined;
  const [keyClass, valueClass] = classes.map((name) => (name === true ? undefined : name));
  return classDecoder(keyClass, valueClass);
}

export async function dumpOptionsOf(flags: DumpFlags): Promise<DumpOptions> {
  const decoder = await decoderOf(flags);
  return {
    decoder,
    showsRecords: decoder !== undefined || flags.deepIteration === true,
    maxBytes: flags.maxBytes === undefined ? undefined : parseSize(flags.maxBytes),
    filter: filterOf(flags),
    mode: flags.indexSanityCheck ? 'sanity' : flags.verifyIndexOnly ? 'verify' : 'print',
    maxMessageBytes: parseSize(flags.maxMessageSize),
  };
}
