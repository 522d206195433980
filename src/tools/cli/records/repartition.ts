import { type Cluster, isRejection } from '../../../client/cluster.ts';
import { mustRejoin } from '../../../client/membership.ts';
import { plainConfigs } from '../../../config/typed-values.ts';
import { parseDuration } from '../../../config/units.ts';
import { codeOf, KlammError } from '../../../platform/errors.ts';
import { counted } from '../../../reports/words.ts';
import { type CopyEvents, findProgress, TopicCopy } from '../../repartition/copy.ts';
import { groupFor, ProgressStore } from '../../repartition/progress.ts';
import { prepareTarget, readTopic } from '../../repartition/target.ts';
import { withCluster } from '../connect.ts';
import { type ConnectFlags, mistake, splitPair } from '../flags.ts';
import { type Interrupt, watchInterrupts } from '../interrupt.ts';
import { printJson, printLines, remark, showProgress } from '../output.ts';

interface RepartitionFlags extends ConnectFlags {
  partitions?: number;
  replicationFactor?: number;
  config?: string[];
  follow?: true;
  untilIdle?: string;
  allowExpiry?: true;
  json?: true;
}

const POLL_MS = 200;
/** An idle copy commits this often, and so learns if another run has taken over. */
const SAVE_MS = 5000;

async function follow(cluster: Cluster, copy: TopicCopy, idleLimitMs: number, interrupt: Interrupt): Promise<void> {
  for (let [busyAtMs, savedAtMs] = [performance.now(), performance.now()]; !interrupt.hasCome; ) {
    const startMs = performance.now();
    if (await copy.catchUp(() => false)) busyAtMs = savedAtMs = performance.now();
    else if (startMs - busyAtMs >= idleLimitMs) return;
    if (startMs - savedAtMs > SAVE_MS) {
      await copy.save();
      savedAtMs = startMs;
    }
    await cluster.sleep(POLL_MS);
  }
}

function explained(error: unknown, target: string): unknown {
  if (isRejection(error, 'FENCED_INSTANCE_ID')) {
    return new KlammError(
      'KLAMM_TAKEN_OVER',
      `A newer \`klamm repartition\` into ${target} has taken over. Leave it to finish.`,
    );
  }
  if (!mustRejoin(error)) return error;
  const message = `This run no longer holds the group ${groupFor(target)}: it stood still, or another ran meanwhile.`;
  return new KlammError('KLAMM_TAKEN_OVER', `${message} Run the command again to go on.`);
}

export async function repartition(source: string, target: string, flags: RepartitionFlags): Promise<void> {
  if (source === target) throw mistake('The source and the target are the same topic. Give the copy a new name.');
  const idleLimitMs = flags.untilIdle === undefined ? Infinity : parseDuration(flags.untilIdle);
  const isFollowing = flags.follow || flags.untilIdle !== undefined;
  const configs = plainConfigs(flags.config?.map((pair) => splitPair(pair, '--config')) ?? []);
  const progress = showProgress('Offsets copied');
  let copiedRecords = 0;
  const events: CopyEvents = {
    tell(line) {
      progress.clear();
      remark(line);
    },
    onRound(records, offsetsDone, offsetsInAll) {
      copiedRecords += records;
      progress.update(offsetsDone, offsetsInAll);
    },
  };

  const left = await withCluster(flags, async (cluster) => {
    const from = await readTopic(cluster, source);
    const { partitions, replicationFactor, allowExpiry: allowsExpiry = false } = flags;
    const to = await prepareTarget(cluster, from, {
      target,
      partitions,
      replicationFactor,
      configs,
      allowsExpiry,
      tell: events.tell,
    });
    const progressStore = new ProgressStore(cluster, source, target);
    // A command that names the wrong source must not fence the copy that is running.
    await findProgress(cluster, progressStore, from, to);
    try {
      await progressStore.fenceOthers();
      const interrupt = watchInterrupts();
      const copy = await TopicCopy.resume(cluster, progressStore, from, to, events);
      await copy.catchUp(() => interrupt.hasCome);
      if (interrupt.hasCome)
        throw new KlammError('KLAMM_INTERRUPTED', 'Stopped on a signal. The same command goes on from here.');
      if (isFollowing) {
        events.tell(`Caught up, and following ${source}. To cut over, stop its producers, and then press Ctrl-C.`);
        await follow(cluster, copy, idleLimitMs, interrupt);
        await copy.catchUp(() => false);
      }
      return await copy.remainder();
    } catch (error) {
      // To a run that has been fenced, its successor's records look like those of an unknown producer.
      const standing = codeOf(error) === 'KLAMM_BAD_TARGET' ? await progressStore.member.sendHeartbeat() : undefined;
      throw explained(standing ?? error, target);
    } finally {
      progress.clear();
      await progressStore.member.leave();
    }
  });

  const cause = left.unstable > 0 ? 'a transaction there is still open' : 'it is still written to';
  const verdict =
    left.offsets === 0
      ? `${target} holds all of ${source}.`
      : `${source} has ${counted(left.offsets, 'more offset')}, as ${cause}. Run the command again to copy them.`;
  if (flags.json)
    await printJson({ source, target, group: groupFor(target), copiedRecords, offsetsLeft: left.offsets });
  else await printLines([`Copied ${counted(copiedRecords, 'record')}. ${verdict}`]);
  // A script must not cut over to a copy that lacks records.
  if (isFollowing && left.offsets > 0) throw new KlammError('KLAMM_NOT_CAUGHT_UP', verdict);
}
