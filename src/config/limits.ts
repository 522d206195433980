import { parseOverrides } from './definitions/limit.ts';
import { brokerValue } from './precedence.ts';
import type { ConfigLayers } from './resolve.ts';
import { toNumber } from './values.ts';

export interface LimitsConfig {
  readonly maxConnections: number;
  readonly maxConnectionsPerAddress: number;
  readonly maxConnectionsOf: ReadonlyMap<string, number>;
  readonly maxBufferedBytes: number;
  readonly partialRequestTimeoutMs: number;
  readonly maxPartitions: number;
  readonly quotaWindowCount: number;
  readonly quotaWindowMs: number;
}

export function resolveLimits(layers: ConfigLayers): LimitsConfig {
  const number = (name: string): number => toNumber(brokerValue(name, layers));
  const maxBufferedBytes = number('queued.max.request.bytes');
  return {
    maxConnections: number('max.connections'),
    maxConnectionsPerAddress: number('max.connections.per.ip'),
    maxConnectionsOf: parseOverrides(String(brokerValue('max.connections.per.ip.overrides', layers))) ?? new Map(),
    maxBufferedBytes: maxBufferedBytes < 0 ? Infinity : maxBufferedBytes,
    partialRequestTimeoutMs: number('klamm.partial.request.timeout.ms'),
    maxPartitions: number('klamm.max.partitions'),
    quotaWindowCount: number('quota.window.num'),
    quotaWindowMs: number('quota.window.size.seconds') * 1000,
  };
}
