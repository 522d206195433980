import type { Call } from '../network/request-handler.ts';
import { CLUSTER_NAME, Operation, type OperationName } from '../security/acl.ts';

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
