// Configs for one listener: listener.name.NAME.SETTING, or listener.name.NAME.MECHANISM.SETTING.

import type { BrokerDefinition } from './definition.ts';
import { BROKER_CONFIGS } from './definitions/broker.ts';
import { PER_LISTENER, PER_MECHANISM, STORE_NAMES } from './definitions/security.ts';

const PREFIXED = /^listener\.name\.([a-z\d_-]+)\.(?:(plain|scram-sha-256|scram-sha-512)\.)?(.+)$/;

export function prefixedName(listener: string, ...rest: string[]): string {
  return ['listener.name', listener, ...rest].join('.').toLowerCase();
}

/** The listener that a config is for, in capitals. */
export function listenerOf(name: string): string | undefined {
  return PREFIXED.exec(name)?.[1]?.toUpperCase();
}

/** Of any broker config that Klamm acts on, with or without a listener's prefix. */
export function brokerDefinitionOf(name: string): BrokerDefinition | undefined {
  const [, listener, mechanism, bare = ''] = PREFIXED.exec(name) ?? [];
  if (listener === undefined) return BROKER_CONFIGS.get(name);
  const definition = BROKER_CONFIGS.get(bare);
  if (!definition || !(mechanism ? PER_MECHANISM : PER_LISTENER).has(bare)) return undefined;
  return { ...definition, name, defaultText: null, scope: STORE_NAMES.has(bare) ? 'broker' : 'nowhere' };
}
