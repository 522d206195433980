// From the top down. A folder imports only from the rows below its own.
const LAYERS = [
  ['tools', 'console'],
  ['testing'],
  ['library'],
  ['node'],
  ['http'],
  ['metrics'],
  ['reports'],
  ['server'],
  ['coordinator/group', 'coordinator/transaction'],
  ['coordinator/runtime'],
  ['replication'],
  ['metadata'],
  ['storage'],
  ['client'],
  ['network'],
  ['security'],
  ['config'],
  ['record'],
  ['protocol'],
  ['platform'],
];

const inside = (folders) => `^src/(${folders.join('|')})/`;

const downwardOnly = LAYERS.flatMap((row, depth) =>
  row.map((folder) => ({
    name: `${folder}-imports-downward`,
    severity: 'error',
    from: { path: inside([folder]) },
    to: { path: '^src/', pathNot: inside([folder, ...LAYERS.slice(depth + 1).flat()]) },
  })),
);

module.exports = {
  forbidden: [
    ...downwardOnly,
    {
      name: 'every-file-has-a-layer',
      severity: 'error',
      from: { path: '^src/', pathNot: inside(LAYERS.flat()) },
      to: {},
    },
    {
      name: 'storage-knows-no-network',
      severity: 'error',
      from: { path: inside(['storage', 'config', 'record']), pathNot: '^src/storage/remote/stores/' },
      to: { path: inside(['client', 'network', 'platform/net']) },
    },
    {
      name: 'only-platform-touches-the-machine',
      severity: 'error',
      from: { path: '^src/', pathNot: inside(['platform']) },
      to: { dependencyTypes: ['core'], path: '^(fs|net|tls|worker_threads|child_process|timers)(/|$)' },
    },
    {
      name: 'no-cycles',
      severity: 'error',
      from: {},
      to: { circular: true, viaOnly: { dependencyTypesNot: ['type-only'] } },
    },
  ],
  options: { doNotFollow: { path: 'node_modules' }, tsPreCompilationDeps: true },
};
