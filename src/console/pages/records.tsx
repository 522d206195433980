import { formatBytes } from '../../config/units.ts';
import { printable } from '../../platform/logger.ts';
import type { RecordLine } from '../../reports/console/jobs.ts';
import { counted } from '../../reports/words.ts';
import { type Responses, useReport } from '../api.ts';
import { rangeOf, stampOf } from '../format.ts';
import { change, linkTo, linkWith, type Params } from '../location.ts';
import { Panel, Search, Switch } from '../parts/controls.tsx';
import { TopicHeading } from '../parts/heading.tsx';
import { FORMATS, type Format, PayloadBlock, PayloadLine } from '../parts/payload.tsx';
import { Empty, Loaded, Prose } from '../parts/states.tsx';
import { Table } from '../parts/table.tsx';
import { showListTop } from '../scroll.ts';

const MAX_LISTED_PARTITIONS = 200;

const NEWEST = { offset: null, time: null, before: null, tail: null, record: null };

function PartitionChoice({ partition, count = 0 }: { partition: string; count?: number | undefined }) {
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

/** A whole number is taken as an offset, and anything else as a time. */
function Seek({ query }: { query: URLSearchParams }) {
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

type Records = Responses['records'];

const MAX_TAIL_RECORDS = 200;

/** If more records came than one response holds, the older ones are dropped, so that the list has no gap. */
const TAIL = {
  params: ({ searched }: Records): Params => ({ floor: searched.to }),
  merge(last: Records, next: Records): Records {
    if (next.searched.from !== last.searched.to) return next;
    const all = [...next.records, ...last.records];
    const records = all.slice(0, MAX_TAIL_RECORDS);
    const from = all.length > records.length ? (records.at(-1)?.offset ?? 0) : last.searched.from;
    return { ...next, records, searched: { from, to: next.searched.to } };
  },
};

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
        case.{' '}
        {partitionCount > 1 && `The key may be in another of the topic's ${counted(partitionCount, 'partition')}.`}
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

export function RecordsPage({ topic, query }: { topic: string; query: URLSearchParams }) {
  const [offset, time, before, key, opened] = ['offset', 'time', 'before', 'key', 'record'].map((name) =>
    query.get(name),
  );
  const partition = query.get('partition') ?? '0';
  const isTail = query.has('tail');
  const format = (Object.keys(FORMATS).find((each) => each === query.get('as')) ?? 'auto') as Format;
  const place = isTail ? {} : { offset, time, before };
  const asking = useReport(
    'records',
    { topic, partition, key, ...place },
    { isStill: !isTail, follow: isTail ? TAIL : undefined },
  );
  const valueOfLine = (line: RecordLine) => (
    <span class="named">
      <KindChip kind={line.kind} />
      {!isMarker(line) && <PayloadLine of={line.value} format={format} ifNull="null (tombstone)" />}
    </span>
  );
  return (
    <>
      <TopicHeading topic={topic} tab="Records" />
      <div class="tools">
        <PartitionChoice partition={partition} count={asking.report?.partitionCount} />
        <Seek query={query} />
        <Search name="key" label="Filter by key" query={query} />
        <Switch
          label="Position"
          onAgain={asking.reload}
          of={[
            ['Newest', !isTail && (offset ?? time ?? before) === null, NEWEST],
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
        <section class={`card records ${isTail ? 'tail' : ''}`} aria-busy={asking.isStale}>
          <Loaded from={asking}>
            {(report) => (
              <>
                {report.problem && (
                  <p class="notice bad" role="alert">
                    <Prose text={report.problem} />
                  </p>
                )}
                {!isTail && !asking.isStale && offset !== null && Number(offset) < report.startOffset && (
                  <p class="notice" role="status">
                    Offset {offset} is before the first that can be read here, {report.startOffset}.
                  </p>
                )}
                {report.records.length === 0 ? (
                  <Nothing report={report} hasKey={!!key} />
                ) : (
                  <Table
                    label="Records"
                    rows={report.records}
                    keyOf={(line) => line.offset}
                    isCurrent={(line) => `${line.offset}` === opened}
                    columns={[
                      {
                        title: 'Offset',
                        kind: 'number',
                        cell: (line) => <a href={linkWith({ record: line.offset })}>{line.offset}</a>,
                      },
                      !opened && { title: 'Time (UTC)', kind: 'minor muted', cell: (line) => stampOf(line.timestamp) },
                      {
                        title: 'Key',
                        kind: 'clipped',
                        cell: (line) => !isMarker(line) && <PayloadLine of={line.key} format={format} />,
                      },
                      { title: 'Value', kind: 'wide', cell: valueOfLine },
                      {
                        title: 'Size',
                        kind: 'number minor muted',
                        cell: ({ value }) => formatBytes(value?.sizeBytes ?? 0),
                      },
                    ]}
                  />
                )}
                <Foot report={report} hasKey={!!key} />
              </>
            )}
          </Loaded>
        </section>
        {opened && (
          <RecordPanel key={`${partition} ${opened}`} place={{ topic, partition, offset: opened }} format={format} />
        )}
      </div>
    </>
  );
}

const KINDS = {
  aborted: ['aborted', 'bad'],
  unstable: ['not yet stable', 'warn'],
  'commit-marker': ['commit marker', ''],
  'abort-marker': ['abort marker', ''],
  control: ['control record', ''],
};

const isMarker = ({ kind }: RecordLine): boolean => kind.endsWith('marker');

function KindChip({ kind }: { kind: RecordLine['kind'] }) {
  return kind === 'record' ? null : <span class={`chip ${KINDS[kind][1]}`}>{KINDS[kind][0]}</span>;
}

interface RecordProps {
  place: { topic: string; partition: string; offset: string };
  format: Format;
}

function RecordPanel({ place, format }: RecordProps) {
  const asking = useReport('records', { ...place, opened: 1 }, { isStill: true });
  return (
    <Panel title={`Offset ${place.offset}`} closing={{ record: null }}>
      <Loaded from={asking}>
        {({ records: [record], problem }) =>
          record ? (
            <>
              <p class="block named muted">
                {stampOf(record.timestamp)} UTC <KindChip kind={record.kind} />
                <a class="last" href={linkTo(['topics', place.topic, place.partition], { segment: record.offset })}>
                  See its segment
                </a>
              </p>
              {(['key', 'value'] as const).map((field) => (
                <div key={field} class="block">
                  <h3>
                    {field === 'key' ? 'Key' : 'Value'}{' '}
                    <small>{record[field] && formatBytes(record[field].sizeBytes)}</small>
                  </h3>
                  <PayloadBlock of={record[field]} format={field === 'key' && format === 'json' ? 'auto' : format} />
                </div>
              ))}
              {record.headerCount > 0 && (
                <div class="block">
                  <h3>Headers</h3>
                  <dl class="headers">
                    {record.headers.map(({ name, value }, index) => (
                      <div key={index}>
                        <dt class="data">{printable(name)}</dt>
                        <dd>
                          <PayloadLine of={value} format={format} />
                        </dd>
                      </div>
                    ))}
                  </dl>
                  {record.headerCount > record.headers.length && (
                    <p class="aside">
                      {counted(record.headerCount - record.headers.length, 'more header')} did not fit.
                    </p>
                  )}
                </div>
              )}
            </>
          ) : (
            <Empty title="No record has this offset">
              <Prose
                text={problem ?? 'Retention or the cleaner has removed it, or it is yet to be written. Choose another.'}
              />
            </Empty>
          )
        }
      </Loaded>
    </Panel>
  );
}
