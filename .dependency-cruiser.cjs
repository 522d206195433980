// From the top down. A folder imports only from the rows below its own.
const LAYERS = [
  ['cli', 'console'],
  ['testing'],
  ['library'],
  ['app'],
  ['http'],
  ['insight'],
  ['broker'],
  ['groups', 'transactions'],
  ['replication'],
  ['metadata'],
  ['tiering'],
  ['storage'],
  ['cleaner'],
  ['log'],
  ['client'],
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
      from: { path: inside(['storage', 'cleaner', 'log', 'config', 'record']) },
      to: { path: '^src/client/|^src/platform/sockets/' },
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
