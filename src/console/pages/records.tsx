import { useContext, useEffect, useMemo, useState } from 'preact/hooks';
import { formatBytes } from '../../config/units.ts';
import { counted, formatCount } from '../../reports/words.ts';
import { ask, Paused, type Responses, useReport } from '../api.ts';
import { IN_PLACE, IN_PLACE_MS, newest } from '../following.ts';
import { rangeOf, stampOf } from '../format.ts';
import { change, linkWith } from '../location.ts';
import { Search, Switch } from '../parts/controls.tsx';
import { TopicHeading } from '../parts/heading.tsx';
import { FORMATS, type Format } from '../parts/payload.tsx';
import { Gaps, RecordList, RecordPanel } from '../parts/record.tsx';
import { Empty, Loaded } from '../parts/states.tsx';
import { showListTop } from '../scroll.ts';
import { MAX_FOUND_RECORDS, TopicSearch } from '../topic-search.ts';

type Records = Responses['records'];

const ALL = 'all';
const MAX_LISTED_PARTITIONS = 200;
const [LATEST, TAIL] = [newest(50), newest(200)];
/** In milliseconds this is in 1973. A smaller number is always an offset. */
const MIN_TIME_MS = 1e11;

const NEWEST = { offset: null, time: null, before: null, tail: null, record: null, in: null };

function PartitionChoice({ partition, all = [] }: { partition: string; all: readonly number[] | undefined }) {
  const choose = ({ currentTarget: { value } }: { currentTarget: { value: string } }): void =>
    change({ offset: null, before: null, record: null, in: null, partition: value || ALL });
  if (all.length > MAX_LISTED_PARTITIONS) {
    const shown = partition === ALL ? '' : partition;
    return (
      <label>
        Partition{' '}
        <input
          key={shown}
          type="number"
          min={0}
          max={all.at(-1)}
          defaultValue={shown}
          placeholder="All"
          onChange={choose}
        />
      </label>
    );
  }
  const numbers = [...new Set([...all.map(String), partition])];
  return (
    <select aria-label="Partition" value={partition} onChange={choose}>
      {(all.length > 1 || partition === ALL) && <option value={ALL}>All partitions</option>}
      {numbers.map(
        (number) =>
          number !== ALL && (
            <option key={number} value={number}>
              Partition {number}
            </option>
          ),
      )}
    </select>
  );
}

/** A whole number is an offset, unless it is a time in milliseconds that lies beyond the partition's end. */
function Seek({
  query,
  endOffset = 0,
  onAgain,
}: {
  query: URLSearchParams;
  endOffset: number | undefined;
  onAgain(): void;
}) {
  const current = query.get('time') ?? query.get('offset') ?? '';
  const seek = (event: SubmitEvent): void => {
    event.preventDefault();
    const text = String(new FormData(event.currentTarget as HTMLFormElement).get('to')).trim();
    const isOffset = /^\d+$/.test(text) && Number(text) <= Math.max(endOffset, MIN_TIME_MS);
    change({ ...NEWEST, [isOffset ? 'offset' : 'time']: text || null });
    if (text === current) onAgain();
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

function Nothing({ report, hasKey }: { report: Records; hasKey: boolean }) {
  const { startOffset, endOffset, searched, problem, partitionCount } = report;
  if (problem) return null;
  if (endOffset === startOffset) {
    return <Empty title="This partition is empty">Choose another, or turn on the live tail and write a record.</Empty>;
  }
  if (hasKey && searched.to > searched.from) {
    return (
      <Empty title="No key matches">
        Offsets {rangeOf(searched.from, searched.to)} were searched. The filter matches any part of a key, in the same
        case. {partitionCount > 1 && <a href={linkWith({ ...NEWEST, partition: ALL })}>Search all partitions.</a>}
      </Empty>
    );
  }
  return (
    <Empty title="No records there">
      The partition holds offsets {rangeOf(startOffset, endOffset)}. Seek to one of those, or choose Newest.
    </Empty>
  );
}

function Foot({
  report: { records, searched, isForward, startOffset, endOffset },
  hasKey,
}: {
  report: Records;
  hasKey: boolean;
}) {
  if (endOffset === startOffset) return null;
  const older = searched.from > startOffset && (
    <a key="older" class="button" href={linkWith({ ...NEWEST, before: searched.from })} onClick={showListTop}>
      {hasKey ? 'Search older' : 'Older'}
    </a>
  );
  const newer = searched.to < endOffset && (
    <a key="newer" class="button" href={linkWith({ ...NEWEST, offset: searched.to })} onClick={showListTop}>
      {hasKey ? 'Search newer' : 'Newer'}
    </a>
  );
  return (
    <div class="foot">
      <span>
        {counted(records.length, 'record')}, {isForward ? 'oldest' : 'newest'} first. The partition holds offsets{' '}
        {rangeOf(startOffset, endOffset)}.
      </span>
      {older}
      {newer}
    </div>
  );
}

interface ListProps {
  topic: string;
  query: URLSearchParams;
  format: Format;
}

function OfOnePartition({
  report,
  isStale,
  query,
  format,
}: Omit<ListProps, 'topic'> & { report: Records; isStale: boolean }) {
  const [offset, hasKey] = [query.has('tail') ? null : query.get('offset'), !!query.get('key')];
  return (
    <>
      <Gaps of={[report.problem ?? [], report.damage].flat()} />
      {!isStale && offset !== null && Number(offset) < report.startOffset && (
        <p class="notice" role="status">
          Offset {offset} is before the first that can be read here, {report.startOffset}.
        </p>
      )}
      {report.records.length === 0 ? (
        <Nothing report={report} hasKey={hasKey} />
      ) : (
        <RecordList records={report.records} format={format} query={query} />
      )}
      <Foot report={report} hasKey={hasKey} />
    </>
  );
}

/** A search is made once, since it may read much. It stops while the page is paused. */
function OfAllPartitions({ topic, query, format, partitions }: ListProps & { partitions: readonly number[] }) {
  const [key, time] = [query.get('key'), query.get('time')];
  const isPaused = useContext(Paused);
  const [goCount, setGoCount] = useState(0);
  const [{ search, abort }] = useState(() => {
    const abort = new AbortController();
    const search = new TopicSearch(partitions, time !== null, (params) =>
      ask('search', { topic, key, time, ...params }, { signal: abort.signal }),
    );
    return { search, abort };
  });
  const [{ found, isBusy }, setState] = useState({ found: search.found, isBusy: true });
  const stop = useMemo(() => new AbortController(), [goCount]);
  useEffect(() => () => abort.abort(), []);
  useEffect(() => {
    const show = (isBusy: boolean) => () => setState({ found: search.found, isBusy });
    show(true)();
    void search.go(stop.signal, show(true)).then(show(false));
    return () => stop.abort();
  }, [stop]);
  useEffect(() => (isPaused && found.searchedBytes > 0 ? stop.abort() : undefined), [isPaused]);

  const { records, doneCount, searchedBytes, gaps, hasMore, nowMs } = found;
  const isAtLimit = records.length >= MAX_FOUND_RECORDS;
  return (
    <>
      <Gaps of={gaps} />
      {records.length > 0 && <RecordList records={records} format={format} query={query} />}
      {records.length === 0 && !isBusy && (
        <Empty title={key ? 'No key matches' : 'No records there'}>
          {key
            ? 'The filter matches any part of a key, in the same case.'
            : 'Seek to an earlier time, or choose Newest.'}
        </Empty>
      )}
      <div class="foot">
        <span role="status">
          {isBusy && 'Searching. '}
          {counted(records.length, 'record')}, {time === null ? 'newest' : 'oldest'} first, from{' '}
          {formatBytes(searchedBytes)} read. {formatCount(doneCount)} of {counted(partitions.length, 'partition')}{' '}
          searched to the end{nowMs !== undefined && `, as of ${stampOf(nowMs).slice(11, 19)} UTC`}.
          {hasMore && isAtLimit && ' To see more, seek to a time or narrow the filter.'}
        </span>
        {hasMore && !isAtLimit && (
          <button type="button" onClick={() => (isBusy ? stop.abort() : setGoCount(goCount + 1))}>
            {isBusy ? 'Stop' : 'Search on'}
          </button>
        )}
      </div>
    </>
  );
}

export function RecordsPage({ topic, query }: { topic: string; query: URLSearchParams }) {
  const [offset, time, before, key, opened, chosen] = ['offset', 'time', 'before', 'key', 'record', 'partition'].map(
    (name) => query.get(name),
  );
  const isTail = query.has('tail');
  const format = (Object.keys(FORMATS).find((each) => each === query.get('as')) ?? 'auto') as Format;
  const layout = useReport('layout', { topic, time }, { atLeastMs: IN_PLACE_MS });
  const partitions = layout.report?.partitions;
  // A key may be in any partition, but offsets and a tail belong to one.
  const wantsAll = chosen === ALL || (chosen === null && !!key && partitions?.length !== 1);
  const isAll = wantsAll && !isTail && (offset ?? before) === null;
  const partition = chosen === ALL ? '0' : (chosen ?? '0');
  const isNewest = !isTail && (offset ?? time ?? before) === null;
  const asking = useReport(
    'records',
    { topic, partition, key, ...(!isTail && { offset, time, before }) },
    {
      isIdle: isAll,
      atLeastMs: isTail ? 0 : IN_PLACE_MS,
      // A list holds still while one of its records is open.
      follow: isTail ? TAIL : isNewest && !opened ? LATEST : IN_PLACE,
    },
  );
  const [againCount, setAgainCount] = useState(0);
  const onAgain = (): void => (isAll ? setAgainCount(againCount + 1) : asking.reload());
  const openedIn = query.get('in') ?? partition;
  return (
    <>
      <TopicHeading topic={topic} tab="Records" />
      <div class="tools">
        <PartitionChoice partition={isAll ? ALL : partition} all={partitions} />
        <Seek query={query} endOffset={asking.report?.endOffset} onAgain={onAgain} />
        <Search name="key" label="Filter by key" query={query} />
        <Switch
          label="Position"
          onAgain={onAgain}
          of={[
            ['Newest', isNewest, NEWEST],
            ['Live tail', isTail, { ...NEWEST, tail: 1 }],
          ]}
        />
        <Switch
          label="Format"
          of={Object.entries(FORMATS).map(([name, label]) => [
            label,
            name === format,
            { as: name === 'auto' ? null : name },
          ])}
        />
      </div>
      <div class="split">
        <section class={`card records ${isTail ? 'tail' : ''}`} aria-busy={!isAll && asking.isStale}>
          {isAll ? (
            <Loaded from={layout}>
              {({ topicId, partitions }) => (
                <OfAllPartitions
                  key={JSON.stringify([topicId, partitions, key, time, againCount])}
                  {...{ topic, query, format, partitions }}
                />
              )}
            </Loaded>
          ) : (
            <Loaded from={asking}>
              {(report) => <OfOnePartition report={report} isStale={asking.isStale} query={query} format={format} />}
            </Loaded>
          )}
        </section>
        {opened && (
          <RecordPanel
            key={`${openedIn} ${opened}`}
            title={isAll ? `Partition ${openedIn}, offset ${opened}` : `Offset ${opened}`}
            place={{ topic, partition: openedIn, offset: opened }}
            format={format}
          />
        )}
      </div>
    </>
  );
}
