import { type Command, Option } from 'commander';
import { id, reject, repeated, subcommandOf, withConnectFlags } from '../flags.ts';

const load = () => import('../admin/features.ts');

const CHANGES = [
  ['upgrade', 'raise the levels of features', '--release-version 4.4 --dry-run'],
  ['downgrade', 'lower the levels of features', '--feature share.version=1'],
  ['disable', 'lower features to level 0', '--feature share.version'],
] as const;

export function defineFeatures(program: Command): void {
  const features = withConnectFlags(
    program.command('features').description("show and change the cluster's feature levels, as kafka-features does"),
  );
  reject(features, { '--bootstrap-controller <address>': 'use --bootstrap-server' });

  subcommandOf(features, 'describe', "show each feature's level, and the levels that a broker supports", '--node-id 1')
    .option('--node-id <id>', 'ask this broker (default: any)', id)
    .option('--json', 'print JSON')
    .action(async (_, command) => (await load()).describe(command.optsWithGlobals()));

  for (const [verb, description, example] of CHANGES) {
    const change = subcommandOf(features, verb, description, example);
    if (verb === 'disable') change.option('--feature <name>', 'a feature; can be repeated', repeated);
    else {
      const release = new Option(
        '--release-version <release>',
        "every feature, to its level in this release of Kafka's",
      );
      change
        .option('--feature <name=level>', 'a feature and its new level; can be repeated', repeated)
        .addOption(release.conflicts(['feature', 'metadata']))
        .option('--metadata <release>', 'only metadata.version, to its level in this release');
    }
    if (verb !== 'upgrade') change.option('--unsafe', 'ask for it even if metadata would be lost');
    change
      .option('--dry-run', 'check that it can be done, and change nothing')
      .action(async (_, command) => (await load()).update(verb, command.optsWithGlobals()));
  }

  subcommandOf(features, 'version-mapping', "show the levels of a release of Kafka's", '--release-version 4.3')
    .option('--release-version <release>', 'the release (default: the latest)')
    .option('--json', 'print JSON')
    .action(async (flags) => (await load()).versionMapping(flags));

  subcommandOf(features, 'feature-dependencies', 'show what a level needs', '--feature group.version=1')
    .requiredOption('--feature <name=level>', 'a feature and a level; can be repeated', repeated)
    .option('--json', 'print JSON')
    .action(async (flags) => (await load()).featureDependencies(flags));
}
