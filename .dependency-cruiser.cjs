// From the top down. A directory imports only from the rows below its own.
const LAYERS = [
  ['tools', 'console'],
  ['testing'],
  ['library'],
  ['backup/restore'],
  ['node'],
  ['backup/take'],
  ['backup/format'],
  ['http'],
  ['metrics'],
  ['reports'],
  ['server'],
  ['mirror'],
  ['coordinator/group', 'coordinator/transaction'],
  ['coordinator/share'],
  ['coordinator/runtime'],
  ['replication'],
  ['metadata'],
  ['storage/remote'],
  ['storage/manager'],
  ['storage/log'],
  ['storage/cleaner'],
  ['storage/recovery'],
  ['storage/health'],
  ['storage/policy'],
  ['storage/scan'],
  ['storage/format'],
  ['schemas'],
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
      // Imports of types count too, since they hide a design in which neither file can be read first.
      to: { circular: true },
    },
  ],
  options: { doNotFollow: { path: 'node_modules' }, tsPreCompilationDeps: true },
};
