import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { TOPIC_CONFIGS } from './definitions/topic.ts';
import { topicValue } from './precedence.ts';
import type { ConfigLayers } from './resolve.ts';
import { tieringRejection } from './validate-tiering.ts';
import { rejectionOf } from './values.ts';

export interface ConfigEntry {
  readonly name: string;
  readonly value: string | null;
}

/** A metadata record holds a value as a string with a 16-bit length. */
const MAX_VALUE_BYTES = 32_767;

export function invalidConfig(message: string): ApiError {
  return new ApiError(ErrorCode.INVALID_CONFIG, message);
}

export function invalidRequest(message: string): ApiError {
  return new ApiError(ErrorCode.INVALID_REQUEST, message);
}

export function requireStorable(value: string): void {
  if (Buffer.byteLength(value) <= MAX_VALUE_BYTES) return;
  throw invalidConfig(
    `The configuration value cannot be added because it exceeds the maximum value size of ${MAX_VALUE_BYTES} bytes.`,
  );
}

function checkTogether(
  before: ReadonlyMap<string, string>,
  topic: ReadonlyMap<string, string>,
  layers: ConfigLayers,
): void {
  const minLagMs = topicValue('min.compaction.lag.ms', topic, layers) ?? 0n;
  const maxLagMs = topicValue('max.compaction.lag.ms', topic, layers) ?? 0n;
  if (minLagMs > maxLagMs) {
    throw invalidConfig(
      `conflict topic config config min.compaction.lag.ms (${minLagMs}) > max.compaction.lag.ms (${maxLagMs})`,
    );
  }
  const rejection = tieringRejection(before, topic, layers);
  if (rejection !== undefined) throw invalidConfig(rejection);
}

/** Checks all of a topic's own configs, and returns them as they are to be stored. Of a repeated name the last wins. */
export function validateTopicConfigs(
  entries: readonly ConfigEntry[],
  layers: ConfigLayers,
  before: ReadonlyMap<string, string> = new Map(),
): Map<string, string> {
  const topic = new Map<string, string>();
  const nulls: string[] = [];
  for (const { name, value } of entries) {
    if (value === null) nulls.push(name);
    else topic.set(name, value);
  }
  if (nulls.length > 0) throw invalidConfig(`Null value not supported for topic configs: ${nulls.sort().join(',')}`);
  for (const [name, value] of topic) {
    requireStorable(value);
    if (!TOPIC_CONFIGS.has(name)) throw invalidConfig(`Unknown topic config name: ${name}`);
  }
  for (const [name, definition] of TOPIC_CONFIGS) {
    const value = topic.get(name);
    const rejection = value === undefined ? undefined : rejectionOf(definition, value);
    if (rejection !== undefined) throw invalidConfig(rejection);
  }
  checkTogether(before, topic, layers);
  return topic;
}
