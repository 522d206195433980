import { change } from '../location.ts';

const MAX_LISTED_PARTITIONS = 200;

export const NEWEST = { offset: null, time: null, before: null, tail: null, record: null };

export function PartitionChoice({ partition, count = 0 }: { partition: string; count?: number | undefined }) {
  const choose = ({ currentTarget }: { currentTarget: { value: string } }): void =>
    change({ offset: null, before: null, record: null, partition: currentTarget.value || null });
  if (count > MAX_LISTED_PARTITIONS) {
    return (
      <label>
        Partition{' '}
        <input key={partition} type="number" min={0} max={count - 1} defaultValue={partition} onChange={choose} />
      </label>
    );
  }
  const numbers = count > 0 ? Array.from({ length: count }, (_, index) => `${index}`) : [partition];
  return (
    <select aria-label="Partition" value={partition} onChange={choose}>
      {numbers.map((number) => (
        <option key={number} value={number}>
          Partition {number}
        </option>
      ))}
    </select>
  );
}

/** A whole number is an offset, and anything else a time. */
export function Seek({ query }: { query: URLSearchParams }) {
  const current = query.get('time') ?? query.get('offset') ?? '';
  const seek = (event: SubmitEvent): void => {
    event.preventDefault();
    const text = String(new FormData(event.currentTarget as HTMLFormElement).get('to')).trim();
    change({ ...NEWEST, [/^\d+$/.test(text) ? 'offset' : 'time']: text || null });
  };
  const input = (element: HTMLInputElement | null): void => {
    if (element && element.dataset.shows !== current) [element.value, element.dataset.shows] = [current, current];
  };
  return (
    <form class="seek" onSubmit={seek}>
      <input
        ref={input}
        name="to"
        aria-label="Offset or time"
        placeholder="Offset, 5m ago or 2026-01-31 09:30"
        autocomplete="off"
      />
      <button type="submit">Seek</button>
    </form>
  );
}
