import type { Call } from '../../network/request-handler.ts';
import type { Api, RequestOf, ResponseOf } from '../../protocol/api.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { CLUSTER_NAME, Operation, type OperationName } from '../../security/acl.ts';
import type { Rights } from '../../security/authorizer.ts';
import type { BrokerContext } from '../context.ts';

export interface Check<A extends Api> {
  readonly rights: Rights;
  readonly version: number;
  readonly broker: BrokerContext;
  /** Calls the handler, with the request or with the part of it that is allowed. Call it before any `await`. */
  proceed(request: RequestOf<A>): Promise<ResponseOf<A>>;
}

/** Stands between a client and the handler while ACLs are on. */
export type Guard<A extends Api> = (request: RequestOf<A>, check: Check<A>) => ResponseOf<A> | Promise<ResponseOf<A>>;

/** The request is open to all who may connect. */
export const ANYONE = Symbol('anyone');
/** The checks are woven into the work, or lie on a hot path, so the handler makes them with `call.rights`. */
export const IN_HANDLER = Symbol('in handler');

type ApiOf<Handler> = Handler extends { readonly api: infer A extends Api } ? A : never;

/** A rule for each request type that these modules of `apis/` serve. A missing rule does not compile. */
export type RulesFor<Module> = {
  readonly [A in ApiOf<Module[keyof Module]> as A['name']]: Guard<A> | typeof ANYONE | typeof IN_HANDLER;
};

export const DENIED = {
  Topic: { errorCode: ErrorCode.TOPIC_AUTHORIZATION_FAILED, errorMessage: 'Topic authorization failed.' },
  Group: { errorCode: ErrorCode.GROUP_AUTHORIZATION_FAILED, errorMessage: 'Group authorization failed.' },
  Cluster: { errorCode: ErrorCode.CLUSTER_AUTHORIZATION_FAILED, errorMessage: 'Cluster authorization failed.' },
  TransactionalId: {
    errorCode: ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    errorMessage: 'Transactional Id authorization failed.',
  },
} as const;

/** Guards a request that needs one right on the cluster, and is rejected as a whole. */
export function onCluster<A extends Api>(
  operation: OperationName,
  reject: (request: RequestOf<A>) => ResponseOf<A>,
): Guard<A> {
  return (request, { rights, proceed }) => (rights.allows(operation, 'Cluster') ? proceed(request) : reject(request));
}

export function split<T>(items: readonly T[], isAllowed: (item: T) => boolean): [allowed: T[], denied: T[]] {
  const [allowed, denied]: [T[], T[]] = [[], []];
  for (const item of items) (isAllowed(item) ? allowed : denied).push(item);
  return [allowed, denied];
}

function bitsOf(...names: OperationName[]): number {
  return names.reduce((bits, name) => bits | (1 << Operation[name]), 0);
}

const ON_ALL = bitsOf('Describe', 'DescribeConfigs', 'AlterConfigs');
const POSSIBLE = {
  Topic: ON_ALL | bitsOf('Create', 'Alter', 'Read', 'Write', 'Delete'),
  Group: ON_ALL | bitsOf('Read', 'Delete'),
  Cluster: ON_ALL | bitsOf('Create', 'Alter', 'ClusterAction', 'IdempotentWrite'),
};

/** The wire has one bit for each operation. With no authorizer a client may do all that can be done to a resource. */
export function authorizedOperations({ rights }: Call, type: keyof typeof POSSIBLE, name = CLUSTER_NAME): number {
  if (!rights) return POSSIBLE[type];
  return type === 'Cluster' && !rights.has('Describe', type) ? 0 : POSSIBLE[type] & rights.operationsOn(type, name);
}
