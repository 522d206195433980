import { expectLiveBrokers } from '../../../client/admin.ts';
import { accepted, type Cluster, Rejection, type ResponseStatus } from '../../../client/cluster.ts';
import { inOrder, nameOf, type TopicPartition } from '../../../client/leaders.ts';
import {
  type Assignment,
  type DirMove,
  dirsOf,
  listReassignments,
  type ReplicaDirs,
  reassign,
  replicaName,
  startDirMoves,
} from '../../../client/reassignments.ts';
import { KlammError } from '../../../platform/errors.ts';
import { groupBy } from '../../../platform/lists.ts';
import { ErrorCode } from '../../../protocol/error-codes.ts';
import { Metadata } from '../../../protocol/messages/metadata.ts';
import { planReplicas } from '../cluster/replicate.ts';
import { withCluster } from '../connect.ts';
import { type ConnectFlags, checkUses, commaList, exactlyOne, mistake } from '../flags.ts';
import { remark, write } from '../output.ts';
import { isWhole, readListFile, readPartitionsFile } from './partitions-file.ts';
import { inJavasWords, type JsonFlag, printExact, printListing } from './print.ts';
import { clearThrottles, throttleCopying, throttleDirMoves } from './throttles.ts';

type Action = keyof typeof USES;
type Switch = 'additional' | 'preserveThrottles' | 'disableRackAware' | 'disallowReplicationFactorChange';

interface ReassignFlags extends ConnectFlags, JsonFlag, Partial<Record<Action | Switch, true>> {
  reassignmentJsonFile?: string;
  topicsToMoveJsonFile?: string;
  brokerList?: string;
  /** A throttle of -1 is none. */
  throttle?: number;
  replicaAlterLogDirsThrottle?: number;
  timeout?: number;
}

const USES = {
  generate: ['topicsToMoveJsonFile', 'brokerList', 'disableRackAware', 'json'],
  execute: [
    'reassignmentJsonFile',
    'additional',
    'throttle',
    'replicaAlterLogDirsThrottle',
    'timeout',
    'disallowReplicationFactorChange',
  ],
  verify: ['reassignmentJsonFile', 'preserveThrottles', 'json'],
  cancel: ['reassignmentJsonFile', 'preserveThrottles', 'timeout'],
  list: ['json'],
} as const;

const COMMAND = 'reassign-partitions';
const ANY_DIR = 'any';
const DEFAULT_TIMEOUT_MS = 10_000;
const POLL_MS = 100;

const plural = ({ length }: readonly unknown[]): string => (length === 1 ? '' : 's');

interface Plan {
  assignments: Assignment[];
  moves: DirMove[];
}

function readPlan({ reassignmentJsonFile: path }: ReassignFlags): Plan {
  if (path === undefined) throw mistake('Name the plan, with --reassignment-json-file.');
  const assignments = readPartitionsFile(path, COMMAND, ({ replicas, log_dirs: given }) => {
    if (!Array.isArray(replicas) || replicas.length === 0 || !replicas.every((id) => isWhole(id)))
      return 'a list of broker ids as "replicas"';
    if (new Set(replicas).size < replicas.length) return 'each broker only once';
    const dirs = given ?? replicas.map(() => ANY_DIR);
    if (!Array.isArray(dirs) || dirs.length !== replicas.length || !dirs.every((dir) => typeof dir === 'string'))
      return 'one of "log_dirs" for each replica';
    return { replicas, dirs };
  }).sort(inOrder);
  if (assignments.length === 0) throw mistake(`${path} names no partition.`);
  const moves = assignments
    .flatMap(({ topic, partition, replicas, dirs }) =>
      replicas.map((brokerId, at) => ({ topic, partition, brokerId, logDir: dirs[at] ?? ANY_DIR })),
    )
    .filter(({ logDir }) => logDir !== ANY_DIR);
  return { assignments, moves: moves.sort((a, b) => a.brokerId - b.brokerId) };
}

/** Gives the assignments of these topics, by partition name. */
async function currentOf(cluster: Cluster, names: readonly string[], mayBeMissing = false) {
  const current = (await cluster.describe(names))
    .filter(({ errorCode }) => !(mayBeMissing && errorCode === ErrorCode.UNKNOWN_TOPIC_OR_PARTITION))
    .flatMap(({ name: topic, ...described }) =>
      accepted(`find the topic ${topic}`, described).partitions.map((each): Assignment => {
        return { topic, partition: each.partitionIndex, replicas: each.replicaNodes };
      }),
    );
  return new Map(current.map((each) => [nameOf(each), each]));
}

function fileOf(assignments: readonly Assignment[], dirs = new Map<string, ReplicaDirs>()): object {
  const partitions = assignments.toSorted(inOrder).map(({ topic, partition, replicas }) => {
    const dirOf = (brokerId: number): string =>
      dirs.get(replicaName({ topic, partition, brokerId }))?.current ?? ANY_DIR;
    return { topic, partition, replicas, log_dirs: replicas.map(dirOf) };
  });
  return { version: 1, partitions };
}

/** A plan that puts every replica back where it is now. */
async function rollbackOf(cluster: Cluster, current: readonly Assignment[]): Promise<object> {
  const replicas = current.flatMap((each) => each.replicas.map((brokerId) => ({ ...each, brokerId })));
  return fileOf(current, await dirsOf(cluster, replicas));
}

async function racksOf(cluster: Cluster, { brokerList, disableRackAware }: ReassignFlags) {
  const words = commaList(brokerList);
  if (!words.every((word) => /^\d{1,9}$/.test(word)) || new Set(words.map(Number)).size < words.length)
    throw mistake('--broker-list takes each id once, with commas between, as in 1,2,3.');
  const { brokers } = await cluster.onAny((connection) => connection.call(Metadata, { topics: [] }));
  const racks = new Map<number, string | null>();
  for (const id of words.map(Number)) {
    const broker = brokers.find(({ nodeId }) => nodeId === id);
    if (broker) racks.set(id, disableRackAware ? null : broker.rack);
    else remark(`Warning: there is no live broker ${id}, so it is given no replicas.`);
  }
  if (new Set([...racks.values()].map((rack) => rack === null)).size > 1)
    throw mistake('Only some of these brokers have a rack. Give each one a broker.rack, or add --disable-rack-aware.');
  return racks;
}

async function generate(cluster: Cluster, flags: ReassignFlags): Promise<void> {
  const { topicsToMoveJsonFile: path, brokerList } = flags;
  if (path === undefined || brokerList === undefined)
    throw mistake('--generate needs --topics-to-move-json-file and --broker-list.');
  const topics = readListFile(path, COMMAND, 'topics', ({ topic }) =>
    typeof topic === 'string' ? [topic, topic] : 'a topic',
  );
  const racks = await racksOf(cluster, flags);
  const current = [...(await currentOf(cluster, topics)).values()];
  // A partition that is being reassigned has its old replicas beside the new.
  const leaving = new Map(
    (await listReassignments(cluster)).map((each) => [nameOf(each), each.removingReplicas.length]),
  );
  const proposed: Assignment[] = [];
  for (const [factor, own] of groupBy(current, (each) => each.replicas.length - (leaving.get(nameOf(each)) ?? 0))) {
    if (factor > racks.size)
      throw mistake(`${own[0]?.topic} has ${factor} replicas, and --broker-list has only ${racks.size} live brokers.`);
    const empty = own.map((each) => ({ ...each, replicas: [] }));
    for (const each of planReplicas(proposed, empty, racks, factor)) proposed.push(each);
  }
  const files = { current: await rollbackOf(cluster, current), proposed: fileOf(proposed) };
  await printListing(flags, files, [
    'Current partition replica assignment',
    JSON.stringify(files.current),
    '',
    'Proposed partition reassignment configuration',
    JSON.stringify(files.proposed),
  ]);
}

async function expectNone(rejected: (TopicPartition & ResponseStatus)[], verb: string, title: string): Promise<void> {
  if (!rejected[0]) return;
  await printExact([title, ...rejected.map((each) => `${nameOf(each)}: ${inJavasWords(each).message}`)]);
  throw new Rejection(`${verb} ${nameOf(rejected[0])}`, rejected[0]);
}

async function moveDirs(cluster: Cluster, moves: readonly DirMove[], timeoutMs = DEFAULT_TIMEOUT_MS): Promise<void> {
  const deadlineMs = cluster.clock.monotonicMs() + timeoutMs;
  for (let left = moves; left.length > 0; ) {
    const started = new Set(await startDirMoves(cluster, left));
    await printExact(
      [...started].map(
        (move) =>
          `Successfully started moving log directory to ${move.logDir} for replica ${nameOf(move)} with broker ${move.brokerId} `,
      ),
    );
    left = left.filter((move) => !started.has(move));
    if (left.length === 0) return;
    if (cluster.clock.monotonicMs() >= deadlineMs) {
      const cause = `Timed out before log directory move${plural(left)} could be started for: ${left.map(replicaName)}.`;
      throw new KlammError('KLAMM_TIMEOUT', `${cause} Run this again with --additional, and a longer --timeout.`);
    }
    await cluster.sleep(POLL_MS);
  }
}

async function execute(cluster: Cluster, flags: ReassignFlags): Promise<void> {
  const { assignments: planned, moves } = readPlan(flags);
  const { throttle = -1, replicaAlterLogDirsThrottle: dirThrottle = -1 } = flags;
  const active = await listReassignments(cluster);
  if (active.length > 0 && !flags.additional)
    throw mistake(
      'A reassignment is going on. Add --additional to start another beside it, or to change its throttle.',
    );
  expectLiveBrokers(
    cluster,
    planned.flatMap(({ replicas }) => replicas),
  );
  const known = await currentOf(
    cluster,
    planned.map(({ topic }) => topic),
  );
  const current = planned.map((each) => {
    const found = known.get(nameOf(each));
    if (found) return found;
    throw new Rejection(`reassign ${nameOf(each)}`, { errorCode: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION });
  });
  await printExact([
    'Current partition replica assignment',
    '',
    JSON.stringify(await rollbackOf(cluster, current)),
    '',
    'Save this to use as the --reassignment-json-file option during rollback',
  ]);
  if (throttle >= 0 || dirThrottle >= 0) {
    await printExact([
      'Warning: You must run --verify periodically, until the reassignment completes, to ensure the throttle is removed.',
    ]);
  }
  if (throttle >= 0) await throttleCopying(cluster, { active, current, planned }, throttle);
  if (dirThrottle >= 0) await throttleDirMoves(cluster, moves, dirThrottle);
  const allowReplicationFactorChange = !flags.disallowReplicationFactorChange;
  const rejected = await reassign(cluster, planned, { allowReplicationFactorChange });
  await expectNone(rejected, 'reassign', 'Error reassigning partition(s):');
  await printExact([`Successfully started partition reassignment${plural(planned)} for ${planned.map(nameOf)}`]);
  await moveDirs(cluster, moves, flags.timeout);
}

function moveStatusOf(move: DirMove, { current, future }: ReplicaDirs = {}): [status: string, line: string] {
  const [partition, replica] = [`Partition ${nameOf(move)}`, `Reassignment of replica ${replicaName(move)}`];
  const { brokerId, logDir } = move;
  if (current === undefined) {
    const guess = 'There is likely an offline log directory on the broker.';
    return ['missing', `${partition} is not found in any live log dir on broker ${brokerId}. ${guess}`];
  }
  if (future === logDir) return ['in-progress', `${replica} is still in progress.`];
  if (future !== undefined)
    return [
      'in-progress',
      `${partition} on broker ${brokerId} is being moved to log dir ${future} instead of ${logDir}.`,
    ];
  if (current === logDir) return ['completed', `${replica} completed successfully.`];
  return ['different', `${partition} on broker ${brokerId} is not being moved from log dir ${current} to ${logDir}.`];
}

function statusOf(target: Assignment, replicas: readonly number[], isActive: boolean): [status: string, line: string] {
  const name = nameOf(target);
  if (isActive) return ['in-progress', `Reassignment of partition ${name} is still in progress.`];
  if (`${replicas}` === `${target.replicas}`) return ['completed', `Reassignment of partition ${name} is completed.`];
  const difference = `replica set is ${replicas} rather than ${target.replicas}`;
  return ['different', `There is no active reassignment of partition ${name}, but ${difference}.`];
}

async function verify(cluster: Cluster, flags: ReassignFlags): Promise<void> {
  const { assignments, moves } = readPlan(flags);
  const active = new Set((await listReassignments(cluster)).map(nameOf));
  const current = await currentOf(
    cluster,
    assignments.map(({ topic }) => topic),
    true,
  );
  const dirs = await dirsOf(cluster, moves);
  const lines = ['Status of partition reassignment:'];
  const partitions = assignments.map((target) => {
    const { replicas = [] } = current.get(nameOf(target)) ?? {};
    const [status, line] = statusOf(target, replicas, active.has(nameOf(target)));
    lines.push(line);
    return { topic: target.topic, partition: target.partition, status, replicas, targetReplicas: target.replicas };
  });
  const logDirs = moves.map((move) => {
    const [status, line] = moveStatusOf(move, dirs.get(replicaName(move)));
    lines.push(line);
    return { ...move, status };
  });
  if (moves.length === 0) lines.push('');
  // The rates hold for a whole broker, so they stay while any partition is being reassigned.
  const isOver = active.size === 0 && logDirs.every(({ status }) => status !== 'in-progress');
  const clearsThrottles = isOver && !flags.preserveThrottles;
  await printListing(flags, { partitions, logDirs, clearsThrottles }, lines);
  if (clearsThrottles) await clearThrottles(cluster, assignments, flags.json ? async () => {} : printExact);
}

async function cancel(cluster: Cluster, flags: ReassignFlags): Promise<void> {
  const { assignments, moves } = readPlan(flags);
  const named = new Set(assignments.map(nameOf));
  const active = (await listReassignments(cluster)).filter((each) => named.has(nameOf(each)));
  const rejected = await reassign(
    cluster,
    active.map((each) => ({ ...each, replicas: null })),
  );
  const title = `Error cancelling partition reassignment${plural(rejected)} for:`;
  await expectNone(rejected, 'cancel the reassignment of', title);
  await printExact([
    active.length === 0
      ? 'None of the specified partition reassignments are active.'
      : `Successfully cancelled partition reassignment${plural(active)} for: ${active.map(nameOf)}`,
  ]);
  const dirs = await dirsOf(cluster, moves);
  const homeward = moves.flatMap((move) => {
    const { current, future } = dirs.get(replicaName(move)) ?? {};
    return current !== undefined && future !== undefined ? { ...move, logDir: current } : [];
  });
  // Kafka's tool does not end this line.
  if (homeward.length === 0) await write('None of the specified partition moves are active.');
  await moveDirs(cluster, homeward, flags.timeout);
  if (!flags.preserveThrottles) await clearThrottles(cluster, assignments);
}

async function list(cluster: Cluster, flags: ReassignFlags): Promise<void> {
  const active = await listReassignments(cluster);
  const part = (label: string, ids: readonly number[]): string => (ids.length > 0 ? ` ${label}: ${ids}.` : '');
  const lines = active.map(
    (each) =>
      `${nameOf(each)}:${part('replicas', each.replicas)}${part('adding', each.addingReplicas)}${part('removing', each.removingReplicas)}`,
  );
  const title = lines.length > 0 ? 'Current partition reassignments:' : 'No partition reassignments found.';
  await printListing(flags, active, [title, ...lines]);
}

export function reassignPartitions(flags: ReassignFlags): Promise<void> {
  const action = exactlyOne(flags, ['generate', 'execute', 'verify', 'cancel', 'list']);
  checkUses(flags, action, USES);
  return withCluster(flags, (cluster) => ({ generate, execute, verify, cancel, list })[action](cluster, flags));
}
