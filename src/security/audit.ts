// The lines of the broker's log that say who changed what.

import { type LogFields, type Logger, LoggerName, quoted, shortened } from '../platform/logger.ts';

/** A client, whose request is one as it stands; or a part of the broker that acts by itself, such as a mirror. */
export type Actor =
  | {
      readonly user?: string | undefined;
      readonly clientAddress: string;
      readonly clientId: string | null;
      /** The client came over HTTP, where its user agent stands in for a client id. */
      readonly isHttp?: boolean;
    }
  | { readonly part: string };

export interface Deed {
  /** This is a stable word for programs. */
  readonly event: string;
  /** This follows the actor in a sentence. Users' text in it is quoted. */
  readonly text: string;
  readonly fields?: LogFields;
}

export function describeActor(actor: Actor): { who: string; fields: LogFields } {
  if ('part' in actor) return { who: actor.part, fields: {} };
  const { user = 'ANONYMOUS', clientAddress: address, clientId, isHttp } = actor;
  const principal = `User:${user}`;
  const client = clientId ? `, ${isHttp ? 'agent' : 'client id'} ${quoted(clientId)}` : '';
  return {
    who: `${/^[\w:.@-]{1,100}$/.test(principal) ? principal : quoted(principal)} (${address}${isHttp ? ', HTTP' : ''}${client})`,
    fields: {
      principal: shortened(principal),
      address,
      clientId: clientId ? shortened(clientId) : undefined,
      protocol: isHttp ? 'http' : 'kafka',
    },
  };
}

/** `isUnsure` says that the request failed in a way that leaves open whether it took effect. */
export function audit(logger: Logger, actor: Actor, deeds: readonly Deed[], isUnsure = false): void {
  if (deeds.length === 0) return;
  const { who, fields: identity } = describeActor(actor);
  for (const { event, text, fields } of deeds) {
    const all = Object.entries({ ...fields, ...(isUnsure && { isUnsure }) });
    logger.info(`${who} ${isUnsure ? 'may have ' : ''}${text}.`, {
      logger: LoggerName.audit,
      event,
      ...identity,
      ...Object.fromEntries(all.map(([name, value]) => [name, typeof value === 'string' ? shortened(value) : value])),
    });
  }
}

const HIDDEN = '(hidden)';

/** Takes out what a value may carry although its config is no password: a URL's user and query, and JAAS options. */
export function withoutSecrets(value: string): string {
  if (/LoginModule|(password|secret|token)\w*\s*[=:]|-----BEGIN/i.test(value)) return HIDDEN;
  // A password may itself hold a slash or an at sign, so all up to the last at sign goes.
  return value.replace(/:\/\/.*@/s, `://${HIDDEN}@`).replace(/(:\/\/[^?#]*[?#]).*/s, `$1${HIDDEN}`);
}
