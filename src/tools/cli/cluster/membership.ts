import { formatBytes } from '../../../config/units.ts';
import { createMachine } from '../../../node/machine.ts';
import { counted } from '../../../reports/words.ts';
import { joinCluster, leaveCluster, type MoveOptions, type MoveReport } from '../../migrate/move.ts';
import { readBrokerConfigs } from '../broker-configs.ts';
import { printLines, REMARKS, showProgress } from '../output.ts';

interface MembershipFlags {
  override?: string[];
  dryRun?: boolean;
  acceptLoss?: boolean;
}

const machine = createMachine(REMARKS);

function optionsOf(path: string | undefined, { override = [], dryRun = false }: MembershipFlags): MoveOptions {
  const settings = readBrokerConfigs(path, override);
  return { settings, isDryRun: dryRun };
}

function print(
  { nodeId, moved, notes }: MoveReport,
  state: string,
  { dryRun }: MembershipFlags,
  next: string[],
): Promise<void> {
  if (!moved) return printLines([`Node ${nodeId} is ${state} already.`]);
  const content = `with ${counted(moved.topicCount, 'topic')} and ${counted(moved.partitionCount, 'partition')}`;
  if (dryRun) return printLines([`Node ${nodeId} can become ${state}, ${content}. Nothing was changed.`, ...notes]);
  return printLines([`Node ${nodeId} is now ${state}, ${content}.`, ...notes, ...next]);
}

export async function join(path: string | undefined, flags: MembershipFlags): Promise<void> {
  const report = await joinCluster(machine, optionsOf(path, flags));
  await print(report, `a broker of cluster ${report.clusterId}`, flags, [
    'Start it with these configs, and then the other brokers, each with its own node.id and an empty directory.',
    'Each partition has one replica until you then run: klamm cluster replicate --replication-factor 3',
  ]);
}

export async function leave(path: string | undefined, flags: MembershipFlags): Promise<void> {
  const progress = showProgress('Verifying', formatBytes);
  const options = { ...optionsOf(path, flags), acceptsLoss: flags.acceptLoss === true, onProgress: progress.update };
  const report = await leaveCluster(machine, options).finally(progress.clear);
  await print(report, 'a single node', flags, [
    'Remove the klamm.etcd configs and any replication factor above 1, and start Klamm or Kafka on it.',
    "Do not start the other brokers again. Their data and the cluster's keys in etcd are untouched, for you to delete.",
  ]);
}
