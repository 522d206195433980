// An event-sourced bank. The events are the truth, and the balances are a fold over them. A second, compacted log
// keeps the latest snapshot of the fold, so that a start replays only what came after it.
import { openLog } from 'klamm';

const EVENTS_PER_SNAPSHOT = 100;

function apply(balances, { account, amount }) {
  balances.set(account, (balances.get(account) ?? 0) + amount);
}

const eventOf = ({ offset, key, value }) => ({ offset, account: String(key), ...JSON.parse(value) });

export async function openBank(directory) {
  // Each append is on the disk before it resolves. Those that come together share a sync.
  const events = await openLog(`${directory}/events`, { 'flush.messages': 1 });
  const snapshots = await openLog(`${directory}/snapshots`, { 'cleanup.policy': 'compact', 'segment.bytes': 1 << 20 });

  let snapshot = { offset: 0, balances: [] };
  for await (const { value } of snapshots.read()) snapshot = JSON.parse(value);
  const balances = new Map(snapshot.balances);
  for await (const record of events.read(snapshot.offset)) apply(balances, eventOf(record));
  let snapshotOffset = snapshot.offset;

  /** All of the events or none. Nothing is awaited between the check and the append, so none comes in between. */
  async function commit(changes) {
    const short = changes.find(({ account, amount }) => (balances.get(account) ?? 0) + amount < 0);
    if (short) throw new Error(`${short.account} cannot pay ${-short.amount}`);
    const before = events.endOffset;
    const stored = events.append(
      changes.map(({ account, ...rest }) => ({ key: account, value: JSON.stringify(rest) })),
    );
    // A refused append leaves the end where it was.
    if (events.endOffset > before) for (const change of changes) apply(balances, change);
    if (events.endOffset - snapshotOffset < EVENTS_PER_SNAPSHOT) return stored;

    snapshotOffset = events.endOffset;
    const value = JSON.stringify({ offset: snapshotOffset, balances: [...balances] });
    // A snapshot must not reach the disk before the events that it sums up.
    await stored;
    await snapshots.append({ key: 'balances', value });
    return stored;
  }

  return {
    replayed: events.endOffset - snapshot.offset,
    balanceOf: (account) => balances.get(account) ?? 0,
    deposit: (account, amount) => commit([{ account, type: 'deposited', amount }]),
    transfer: (from, to, amount) =>
      commit([
        { account: from, type: 'sent', amount: -amount },
        { account: to, type: 'received', amount },
      ]),
    /** The events so far from a time on, and then each new one, until the bank closes. */
    async *eventsSince(time) {
      for await (const record of events.follow(await events.offsetForTime(time))) yield eventOf(record);
    },
    close: () => Promise.all([events.close(), snapshots.close()]),
  };
}
