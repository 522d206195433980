import { createHash } from 'node:crypto';
import type { Cluster } from '../../../client/cluster.ts';
import { DEAD_LETTER_CAUSE, findDeadLetters } from '../../../client/dead-letters.ts';
import {
  awaitErasure,
  describeOrder,
  type ErasureProgress,
  type Findings,
  findErasable,
  forgetOrder,
  listOrders,
  type OrderSummary,
  orderErasure,
  type Place,
  type Unreached,
  type Wanted,
} from '../../../client/erasure.ts';
import { nameOf } from '../../../client/leaders.ts';
import { formatBytes, formatTime, parseDuration } from '../../../config/units.ts';
import { groupBy, sumOf } from '../../../platform/lists.ts';
import { randomUuid, ZERO_UUID } from '../../../platform/uuid.ts';
import { MAX_DIGESTS_PER_ORDER } from '../../../protocol/erasure-messages.ts';
import { Metadata } from '../../../protocol/messages/metadata.ts';
import { counted, formatCount, listed } from '../../../reports/words.ts';
import { digestOf, SALT_BYTES } from '../../../storage/cleaner/erasure.ts';
import { bringOrderToBackups, describeUnreached } from '../backup/erasure.ts';
import { withCluster } from '../connect.ts';
import { type ConnectFlags, checkUses, commaList, mistake } from '../flags.ts';
import { formatTable, numeric, printJson, printLines, remark, showProgress } from '../output.ts';
import { readKeysFile } from './keys-file.ts';

interface EraseFlags extends ConnectFlags {
  key?: string[];
  keyHex?: string[];
  keysFile?: string[];
  keysColumn?: string;
  header?: string[];
  topic?: string[];
  execute?: boolean;
  wait?: string;
  list?: boolean;
  receipt?: string;
  forget?: string;
  json?: boolean;
}

const UNREACHED_EXIT_CODE = 2;
const DEFAULT_WAIT_MS = 60_000;
const PROGRESS_INTERVAL_MS = 2000;
const MAX_SHOWN_UNMATCHED = 20;
const PLACES: Readonly<Record<string, string>> = {
  disk: "the brokers' disks",
  store: 'the remote store',
  'side-copy': 'side copies',
};

/** A key, or a header's name and value, as the user gave it. */
interface Term {
  readonly parts: Buffer[];
  readonly text: string;
  readonly source: string;
}

/** An empty value is far more often a shell's variable that was never set than what the user means. */
function termsOf({ key = [], keyHex = [], keysFile = [], keysColumn, header = [] }: EraseFlags): Term[] {
  const ofKey = (text: string, source: string): Term => {
    if (text === '') throw mistake('--key is empty. To erase the key of no bytes, give --key-hex 0x.');
    if (text.includes('\ufffd')) throw mistake('--key is not UTF-8 text. Give its bytes with --key-hex.');
    return { parts: [Buffer.from(text)], text, source };
  };
  const ofHex = (text: string): Term => {
    if (text !== '' && /^(0x)?([\da-f]{2})*$/i.test(text)) {
      return { parts: [Buffer.from(text.replace(/^0x/i, ''), 'hex')], text, source: '--key-hex' };
    }
    throw mistake('--key-hex takes two hexadecimal digits for each byte, such as 00ff2a.');
  };
  const ofHeader = (text: string): Term => {
    const at = text.indexOf('=');
    if (at < 1 || at === text.length - 1) throw mistake('--header takes name=value, and neither may be empty.');
    return { parts: [Buffer.from(text.slice(0, at)), Buffer.from(text.slice(at + 1))], text, source: '--header' };
  };
  if (keysColumn !== undefined && keysFile.length === 0) throw mistake('--keys-column needs --keys-file.');
  const given = [
    ...key.map((text) => ofKey(text, '--key')),
    ...keyHex.map(ofHex),
    ...keysFile.flatMap((path) =>
      readKeysFile(path, keysColumn).map(({ text, line }) => ofKey(text, `${path}:${line}`)),
    ),
    ...header.map(ofHeader),
  ];
  const byBytes = groupBy(given, ({ parts }) => parts.map((part) => part.toString('hex')).join());
  if (byBytes.size === 0) throw mistake('Say what to erase, with --key, --key-hex, --keys-file or --header.');
  if (byBytes.size > MAX_DIGESTS_PER_ORDER) {
    const limit = `one order takes at most ${formatCount(MAX_DIGESTS_PER_ORDER)}`;
    throw mistake(`These are ${formatCount(byBytes.size)} keys and headers, and ${limit}. Split them.`);
  }
  return [...byBytes.values()].map(([first]) => first as Term);
}

/** A cluster's orders share a salt, so that a replica which applies them all hashes each record only once. */
async function wantedOf(cluster: Cluster, terms: readonly Term[], topics: string[] | null): Promise<Wanted> {
  const { clusterId } = await cluster.onAny((connection) => connection.call(Metadata, { topics: [] }));
  const salt = createHash('sha256').update(`erasure ${clusterId}`).digest().subarray(0, SALT_BYTES);
  const digestsOf = (partCount: number): Buffer =>
    Buffer.concat(terms.flatMap(({ parts }) => (parts.length === partCount ? digestOf(salt, ...parts) : [])));
  return { topics, salt, keys: digestsOf(1), headers: digestsOf(2) };
}

function whereOf({ place, path, unreadableBytes }: Place): string {
  const unreadable = unreadableBytes > 0 ? `, with ${formatBytes(unreadableBytes)} that cannot be read` : '';
  return path === null ? place : `${place} ${path}${unreadable}`;
}

function describeFindings({ places, unreached }: Findings, verb: string): string[] {
  const hasEarlier = places.some(({ earlierRecords }) => earlierRecords > 0);
  const table = formatTable<Place>(
    [
      { title: 'TOPIC', cell: ({ topic }) => topic },
      numeric('PARTITION', ({ partition }) => partition),
      numeric('BROKER', ({ broker }) => broker),
      numeric('RECORDS', ({ records }) => records),
      ...(hasEarlier ? [numeric<Place>('EARLIER VALUES', ({ earlierRecords }) => earlierRecords)] : []),
      { title: 'WHERE', cell: whereOf },
    ],
    places,
  );
  const totals = [...groupBy(places, ({ place }) => place)].map(([place, own]) => {
    return `${counted(
      sumOf(own, ({ records, earlierRecords }) => records + earlierRecords),
      'record',
    )} from ${PLACES[place] ?? place}`;
  });
  const isCopied = new Set(places.map(nameOf)).size < places.length;
  const total = `${verb} ${listed(totals) || 'no records'}${isCopied ? ', counting each copy' : ''}.`;
  const obstacles = [...groupBy(unreached, ({ broker, message }) => `${broker} ${message}`).values()].map((same) => {
    const { broker, message } = same[0] as (typeof same)[number];
    const names = listed(same.flatMap(({ topic, partition }) => (topic === null ? [] : `${topic}-${partition}`)));
    const where = [names, broker === null ? '' : `broker ${broker}`].filter(Boolean).join(' on ');
    return `Not reached: ${where && `${where}. `}${message}`;
  });
  return [...(places.length > 0 ? [...table, ''] : []), total, ...obstacles];
}

async function lettersLeftOut(cluster: Cluster, wanted: Wanted, covered: readonly string[]): Promise<Unreached[]> {
  if (!wanted.topics) return [];
  const found = await findDeadLetters(cluster, wanted, (topic) => !covered.includes(topic));
  return found.map(({ unreached }) => unreached);
}

/** The backups come first, since the command may be ended while it waits for the brokers. */
async function carryOut(cluster: Cluster, order: OrderSummary, waitMs: number) {
  const backups = await bringOrderToBackups(cluster, order.id);
  const { places, unreached } = await awaitErasure(cluster, order, waitMs, progressPrinter(cluster));
  for (const each of backups.filter(({ isReached }) => !isReached))
    unreached.push({ broker: null, topic: null, partition: null, cause: 'backup', message: describeUnreached(each) });
  return { places, unreached, backups };
}

/** Once an order is carried out, no more copies are made. A second order takes those that were on their way. */
async function eraseLateLetters(cluster: Cluster, wanted: Wanted, first: OrderSummary, waitMs: number) {
  // A topic that was made for such a copy is missing from an order for all topics.
  const late = await findDeadLetters(cluster, wanted, (topic) => !wanted.topics || first.topics.includes(topic));
  if (late.length === 0) return undefined;
  const [id, topics] = [randomUuid(cluster.random), late.map(({ topic }) => topic)];
  const { orders } = await orderErasure(cluster, id, { ...wanted, topics });
  remark(`The order ${id} is stored too, for dead letters that have reached ${listed(topics)} since the first.`);
  return carryOut(cluster, orders[0] as OrderSummary, waitMs);
}

async function list(cluster: Cluster, wanted: Wanted, terms: readonly Term[], flags: EraseFlags): Promise<void> {
  const progress = showProgress('Replicas searched');
  const { topics, matched, ...findings } = await findErasable(cluster, wanted, progress.update).finally(progress.clear);
  const unmatched = terms.flatMap(({ text, source }, place) => (matched.has(place) ? [] : { text, source }));
  const { places, unreached } = findings;
  unreached.push(...(await lettersLeftOut(cluster, wanted, topics)));
  if (unreached.length > 0) process.exitCode = UNREACHED_EXIT_CODE;
  if (flags.json) return printJson({ isExecuted: false, topics, found: places, unmatched, unreached });
  const shown = unmatched.slice(0, MAX_SHOWN_UNMATCHED).map(({ text, source }) => `  ${text} (${source})`);
  const more = unmatched.length > shown.length ? ['  Add --json to see the rest.'] : [];
  const misses = [
    `${formatCount(unmatched.length)} of ${formatCount(terms.length)} matched nothing:`,
    ...shown,
    ...more,
  ];
  await printLines([
    ...describeFindings(findings, 'An erasure would remove'),
    ...(unmatched.length > 0 ? misses : []),
    '',
    `Nothing was changed in the ${counted(topics.length, 'topic')} searched. To erase for good, add --execute.`,
  ]);
}

/** The lines also reach a pipe, since an erasure often runs in a job whose log is all that anyone sees. */
function progressPrinter({ clock }: Cluster): (progress: ErasureProgress) => void {
  let printedAtMs = -Infinity;
  return ({ unreadBytes, removedCount, awaitedBrokers }) => {
    if (clock.monotonicMs() - printedAtMs < PROGRESS_INTERVAL_MS) return;
    printedAtMs = clock.monotonicMs();
    const waiting = awaitedBrokers.length > 0 ? ` Waiting for broker ${listed(awaitedBrokers.map(String))}.` : '';
    remark(`Erasing: ${counted(removedCount, 'record')} removed, ${formatBytes(unreadBytes)} left to read.${waiting}`);
  };
}

async function printReceipt(
  cluster: Cluster,
  order: OrderSummary,
  waitMs: number,
  flags: EraseFlags,
  wanted?: Wanted,
): Promise<void> {
  const { backups, ...findings } = await carryOut(cluster, order, waitMs);
  const reached = [...new Set(backups.flatMap(({ url, isReached }) => (isReached ? url : [])))];
  const { places: removed, unreached } = findings;
  if (wanted) {
    const late = await eraseLateLetters(cluster, wanted, order, waitMs);
    removed.push(...(late?.places ?? []));
    unreached.push(...(late?.unreached ?? []), ...(await lettersLeftOut(cluster, wanted, order.topics)));
  }
  const [isComplete, checkedAtMs] = [unreached.length === 0, cluster.clock.wallMs()];
  if (!isComplete) process.exitCode = UNREACHED_EXIT_CODE;
  if (flags.json)
    return printJson({ isExecuted: true, ...order, isComplete, checkedAtMs, removed, backups, unreached });
  const { id, orderedAtMs, user, topics } = order;
  const by = user === null ? '' : ` by ${user}`;
  const advice = unreached.every(({ cause }) => cause === DEAD_LETTER_CAUSE)
    ? 'until those dead letters are erased too.'
    : `and the order stands. Check it again with klamm erase --receipt ${id}`;
  await printLines([
    `Order ${id}, given at ${formatTime(orderedAtMs)}${by}: ${termCountOf(order)} in ${counted(topics.length, 'topic')}.`,
    '',
    ...describeFindings(findings, 'Removed'),
    ...reached.map(
      (url) => `A restore from ${url} leaves them out. Their bytes stay there until those backups are removed.`,
    ),
    isComplete ? `The erasure is complete as of ${formatTime(checkedAtMs)}.` : `The erasure is not complete, ${advice}`,
  ]);
}

function termCountOf({ keyCount, headerCount }: OrderSummary): string {
  return listed(
    [keyCount && counted(keyCount, 'key'), headerCount && counted(headerCount, 'header')].flatMap((each) => each || []),
  );
}

async function printOrders(cluster: Cluster, flags: EraseFlags): Promise<void> {
  const orders = await listOrders(cluster);
  if (flags.json) return printJson({ orders });
  const table = formatTable<OrderSummary>(
    [
      { title: 'ORDER', cell: ({ id }) => id },
      { title: 'GIVEN AT', cell: ({ orderedAtMs }) => formatTime(orderedAtMs) },
      { title: 'USER', cell: ({ user }) => user ?? '-' },
      { title: 'ERASES', cell: termCountOf },
      { title: 'TOPICS', cell: ({ topics }) => listed(topics) || '-' },
    ],
    orders,
  );
  await printLines(orders.length > 0 ? table : ['There are no orders to erase.']);
}

const USES = {
  list: ['list'],
  receipt: ['receipt', 'wait'],
  forget: ['forget'],
  key: ['key', 'keyHex', 'keysFile', 'keysColumn', 'header', 'topic', 'execute', 'wait'],
} as const;

export async function erase(flags: EraseFlags): Promise<void> {
  const action = (['list', 'receipt', 'forget'] as const).find((name) => flags[name] !== undefined);
  if (action) checkUses(flags, action, USES);
  const waitMs = flags.wait === undefined ? DEFAULT_WAIT_MS : parseDuration(flags.wait);
  const id = flags.receipt ?? flags.forget;
  if (id !== undefined) {
    if (!/^[\w-]{22}$/.test(id) || id === ZERO_UUID) throw mistake(`${id} is no order's id. See klamm erase --list.`);
    return withCluster(flags, async (cluster) => {
      if (action === 'receipt') return printReceipt(cluster, await describeOrder(cluster, id), waitMs, flags);
      await forgetOrder(cluster, id);
      return flags.json ? printJson({ forgotten: id }) : printLines([`The order ${id} is forgotten.`]);
    });
  }
  if (action) return withCluster(flags, (cluster) => printOrders(cluster, flags));
  if (flags.wait !== undefined && !flags.execute) throw mistake('--wait needs --execute or --receipt.');
  if (flags.topic?.some((text) => commaList(text).length === 0)) throw mistake('--topic is empty. Name a topic.');
  const terms = termsOf(flags);
  await withCluster(flags, async (cluster) => {
    const wanted = await wantedOf(cluster, terms, flags.topic?.flatMap((text) => commaList(text)) ?? null);
    if (!flags.execute) return list(cluster, wanted, terms, flags);
    const newId = randomUuid(cluster.random);
    const { orders, forgotten } = await orderErasure(cluster, newId, wanted);
    if (forgotten.length > 0) remark(`To make room, these finished orders were forgotten: ${listed(forgotten)}.`);
    remark(`The order ${newId} is stored. It goes on if this command ends.`);
    await printReceipt(cluster, orders[0] as OrderSummary, waitMs, flags, wanted);
  });
}
