import { type Command, Option } from 'commander';
import { withConnectFlags } from '../flags.ts';

const NOTES = `
It prints the difference, with what each change would delete, and changes nothing without --execute. A topic is deleted
only if the file gives it "delete: true". \`klamm topics --export\` writes such a file:

  topics:
    orders:
      partitions: 6
      replicationFactor: 3
      config:
        retention.ms: 30d
  acls:
    - { principal: User:billing, topic: orders, allow: [Read, Describe] }
  quotas:
    - { user: billing, config: { consumer_byte_rate: 10MiB } }

Examples:
  klamm topics --export > cluster.yaml
  klamm apply cluster.yaml
  klamm apply cluster.yaml --execute`;

export function defineApply(program: Command): void {
  const command = program
    .command('apply')
    .description("make a cluster's topics, ACLs and quotas match a YAML file")
    .argument('<file>', 'the YAML file')
    .option('--execute', 'make the changes')
    .option('--prune', 'also remove the ACLs, quotas and retention configs that the file lacks; never a topic')
    .addOption(new Option('--check', 'exit with 2 if the cluster differs from the file').conflicts('execute'))
    .option('--json', 'print JSON');
  withConnectFlags(command)
    .addHelpText('after', NOTES)
    .action(async (path, flags) => (await import('../apply/apply.ts')).apply(path, flags));
}
