// What a dump finds, as plain data. `output.ts` spells it as Kafka's tool does, or as JSON.
import type { Long } from './java.ts';

export type Json = null | boolean | number | bigint | string | Double | Json[] | JsonObject;
export interface JsonObject {
  [name: string]: Json | undefined;
}

/** A float64, which Java spells otherwise than an integer of the same value. */
export class Double {
  readonly value: number;

  constructor(value: number) {
    this.value = value;
  }
}

/** A key or a value, decoded. */
export interface Shown {
  text: string;
  /** Set if a decoder found more than text. */
  json?: Json;
}

export type TimestampType = 'CreateTime' | 'LogAppendTime' | 'NoTimestampType';

export interface RecordItem {
  type: 'record';
  offset: Long;
  timestampType: TimestampType;
  timestamp: Long;
  keyBytes: Buffer | null;
  valueBytes: Buffer | null;
  v2?: { sequence: number; headers: { name: string; value: Buffer | null }[] };
  legacy?: { isValid: boolean; crc: number } | undefined;
  control?: Shown;
  /** Present only if the data was asked for. */
  data?: { key: Shown | undefined; value: Shown | undefined };
}

/** Anything that is one line of text and one flat object. */
export interface LineItem {
  type: 'line';
  text: string;
  json: JsonObject;
}

/** A warning goes to standard error. Warnings with the same heading are gathered under it. */
export interface WarningItem {
  type: 'warning';
  heading?: string;
  text: string;
}

export type TextItem = LineItem | WarningItem;

/** A line such as `offset: 5 position: 5120`. */
export function entry(type: string, fields: Record<string, Long>): LineItem {
  return { type: 'line', text: labelled(fields), json: { type, ...fields } };
}

export function labelled(fields: Record<string, Long | string>): string {
  return Object.entries(fields)
    .map(([name, value]) => `${name}: ${value}`)
    .join(' ');
}
