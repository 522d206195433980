// What each type of request requires. The table of handlers cannot be built if a type is missing here.
import { assert } from '../../platform/errors.ts';
import type { Api } from '../../protocol/api.ts';
import type { ApiHandler } from '../api-handler.ts';
import { CLUSTER_RULES } from './cluster-rules.ts';
import { GROUP_RULES } from './group-rules.ts';
import type { Guard, Rule } from './rule.ts';
import { TOPIC_RULES } from './topic-rules.ts';
import { TRANSACTION_RULES } from './transaction-rules.ts';

const RULES = { ...CLUSTER_RULES, ...TOPIC_RULES, ...GROUP_RULES, ...TRANSACTION_RULES };

/** Without ACLs a request goes straight to its handler. */
export function guarded(handler: ApiHandler): ApiHandler {
  const rule = (RULES as Record<string, Rule | undefined>)[handler.api.name];
  assert(rule, `${handler.api.name} says what it requires`);
  if (typeof rule !== 'function') return handler;
  return {
    ...handler,
    handle(request, call, broker) {
      if (!broker.security.authorizer) return handler.handle(request, call, broker);
      const { rights, version } = call;
      assert(rights, 'each connection has rights while ACLs are on');
      // Only handlers that respond with a value or a promise have a guard.
      const proceed = async (allowed: unknown) => handler.handle(allowed as never, call, broker) as object;
      return (rule as unknown as Guard<Api>)(request, { rights, version, broker, proceed });
    },
  };
}
