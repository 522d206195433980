// With no authorizer a client may do all that can be done to a resource. The wire has one bit for each operation.
const Operation = {
  read: 3,
  write: 4,
  create: 5,
  delete: 6,
  alter: 7,
  describe: 8,
  clusterAction: 9,
  describeConfigs: 10,
  alterConfigs: 11,
  idempotentWrite: 12,
} as const;

function bitsOf(...names: (keyof typeof Operation)[]): number {
  return names.reduce((bits, name) => bits | (1 << Operation[name]), 0);
}

const ON_BOTH = bitsOf('create', 'alter', 'describe', 'describeConfigs', 'alterConfigs');

export const TOPIC_OPERATIONS = ON_BOTH | bitsOf('read', 'write', 'delete');
export const CLUSTER_OPERATIONS = ON_BOTH | bitsOf('clusterAction', 'idempotentWrite');
export const GROUP_OPERATIONS = bitsOf('read', 'delete', 'describe', 'describeConfigs', 'alterConfigs');
