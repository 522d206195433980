import type { Command } from 'commander';
import { repeated, whole, withConnectFlags } from '../flags.ts';

const MAX_DEV_BROKERS = 20;

const DEV_NOTES = `
Each broker is a process of its own on loopback, so that you can kill one and watch. The directory keeps each one's
configs, log and data for the next run. Topics get up to three replicas by default. Ctrl-C stops it all.

Examples:
  klamm cluster dev --brokers 3
  klamm cluster dev --port 19092 --override broker.session.timeout.ms=3000`;

const JOIN_NOTES = `
It takes the configs that klamm start takes, with klamm.etcd.endpoints, and needs the node stopped and no cluster
in etcd under klamm.etcd.prefix. The records stay where they are. If it is interrupted, run it again.

Example:
  klamm cluster join server.properties --override klamm.etcd.endpoints=http://etcd1:2379`;

const REPLICATE_NOTES = `
It only adds replicas, on brokers that are up and across racks, and spreads the preferred leaders. Then it waits until
the new replicas are in sync; the copying goes on if it is interrupted. To throttle, give the plan that --dry-run prints
to klamm reassign-partitions.

Examples:
  klamm cluster replicate --replication-factor 3
  klamm cluster replicate --replication-factor 3 --topic 'orders.*' --dry-run`;

const LEAVE_NOTES = `
It takes the configs that klamm start takes. Give this broker a replica of every partition, wait until they are in
sync, and stop every broker, this one last. It only reads etcd. If it is interrupted, run it again.

Example:
  klamm cluster leave server.properties`;

function withConfigs(command: Command): Command {
  return command
    .argument('[server.properties]', "the broker's configs")
    .option('--override <key=value>', 'set one config; can be repeated', repeated)
    .option('--dry-run', 'check that it can be done, and change nothing');
}

export function defineCluster(program: Command): void {
  const cluster = program
    .command('cluster')
    .description('run a local cluster, move a node into or out of one, or add replicas');
  cluster
    .command('dev')
    .description('run a cluster on this machine, with the etcd on the PATH')
    .option('--brokers <count>', 'how many brokers', whole(1, MAX_DEV_BROKERS), 3)
    .option(
      '--port <port>',
      "the first broker's; the others follow it, and HTTP is 200 above each",
      whole(1, 65_000),
      9092,
    )
    .option('--dir <directory>', 'where everything is kept', './klamm-cluster')
    .option('--etcd <urls>', 'use this etcd, and start none')
    .option('--override <key=value>', 'set one config on every broker; can be repeated', repeated)
    .addHelpText('after', DEV_NOTES)
    .action(async (flags) => (await import('../cluster/dev.ts')).runDevCluster(flags));
  withConfigs(cluster.command('join'))
    .description("move a stopped single node's metadata into etcd, to make it the first broker of a cluster")
    .addHelpText('after', JOIN_NOTES)
    .action(async (path, flags) => (await import('../cluster/membership.ts')).join(path, flags));
  const replicate = cluster
    .command('replicate')
    .description('add replicas to the partitions that have too few, those of groups and transactions included')
    .requiredOption('--replication-factor <count>', 'the replicas that each partition should have', whole(1, 32_767))
    .option('--topic <name>', 'a topic or a regular expression (default: every topic)')
    .option('--dry-run', 'print the plan as JSON, and change nothing');
  withConnectFlags(replicate)
    .addHelpText('after', REPLICATE_NOTES)
    .action(async (flags) => (await import('../cluster/replicate.ts')).replicate(flags));
  withConfigs(cluster.command('leave'))
    .description('turn a stopped broker that holds every partition into a single node, which Kafka can open')
    .option('--accept-loss', 'also take replicas that are not in sync, without the records that they lack')
    .addHelpText('after', LEAVE_NOTES)
    .action(async (path, flags) => (await import('../cluster/membership.ts')).leave(path, flags));
}
