// `klamm topics --export`: the file that `klamm apply` would find nothing to change for.

import { isRejection } from '../../../client/cluster.ts';
import { KlammError } from '../../../platform/errors.ts';
import { printExact } from '../admin/print.ts';
import { withCluster } from '../connect.ts';
import { type ConnectFlags, mistake, topicPattern } from '../flags.ts';
import { remark } from '../output.ts';
import { clusterFileText, type TopicSpec } from './file.ts';
import { listTopics, managedConfigs, readAcls, readQuotas, readTopics, type TopicState } from './state.ts';

interface ExportFlags extends ConnectFlags {
  topic?: string;
}

const USED_FLAGS = ['export', 'topic', 'excludeInternal', 'bootstrapServer', 'commandConfig', 'commandProperty'];

function specOf(state: TopicState): TopicSpec {
  const { metadata, replicaCounts } = state;
  const isEven = new Set(replicaCounts).size === 1;
  if (!isEven)
    remark(`Warning: the partitions of ${metadata.name} differ in their replicas, so it gets no replicationFactor.`);
  return {
    name: metadata.name,
    partitions: metadata.partitions.length,
    replicationFactor: isEven ? replicaCounts[0] : undefined,
    config: new Map(managedConfigs(state)),
  };
}

/** A user who may see only topics still gets those. */
function unlessForbidden(error: unknown): undefined {
  if (!isRejection(error, 'CLUSTER_AUTHORIZATION_FAILED')) throw error;
  remark(`Warning: the file is not complete. ${error.message}`);
  return undefined;
}

export async function exportCluster(flags: ExportFlags): Promise<void> {
  if (Object.keys(flags).some((name) => !USED_FLAGS.includes(name)))
    throw mistake('--export goes only with --topic and the flags that reach a broker.');
  const { topic } = flags;
  const matches = topic === undefined ? () => true : topicPattern(topic);
  const spec = await withCluster(flags, async (cluster) => {
    const found = (await listTopics(cluster)).filter(({ name }) => matches(name));
    if (topic !== undefined && found.length === 0)
      throw new KlammError('KLAMM_NO_SUCH_TOPIC', `No topic matches "${topic}". \`klamm topics --list\` shows them.`);
    const topics = (await readTopics(cluster, found)).map(specOf);
    if (topic !== undefined) return { topics };
    return {
      topics,
      acls: await readAcls(cluster).catch(unlessForbidden),
      quotas: await readQuotas(cluster).catch(unlessForbidden),
    };
  });
  await printExact(clusterFileText(spec).trimEnd().split('\n'));
}
