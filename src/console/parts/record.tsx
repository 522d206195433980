// A list of records, and one that is opened beside it.
import { formatBytes } from '../../config/units.ts';
import { printable } from '../../platform/logger.ts';
import type { RecordLine } from '../../reports/console/jobs.ts';
import { counted } from '../../reports/words.ts';
import { useReport } from '../api.ts';
import { IN_PLACE, IN_PLACE_MS } from '../following.ts';
import { stampOf } from '../format.ts';
import { linkTo, linkWith } from '../location.ts';
import { Panel } from './controls.tsx';
import { type Format, PayloadBlock, PayloadLine } from './payload.tsx';
import { Empty, Loaded, Prose } from './states.tsx';
import { Table } from './table.tsx';

const MAX_NOTICES = 5;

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

/** Says what a list of records lacks. */
export function Gaps({ of }: { of: readonly string[] }) {
  const more = of.length > MAX_NOTICES ? [`There are ${counted(of.length - MAX_NOTICES, 'more gap')}.`] : [];
  return (
    <>
      {[...of.slice(0, MAX_NOTICES), ...more].map((text) => (
        <p key={text} class="notice bad" role="alert">
          <Prose text={text} />
        </p>
      ))}
    </>
  );
}

interface ListProps {
  /** The records have their partitions if they are from several. */
  records: readonly (RecordLine & { readonly partition?: number })[];
  format: Format;
  query: URLSearchParams;
}

export function RecordList({ records, format, query }: ListProps) {
  const [opened, openedIn] = [query.get('record'), query.get('in')];
  return (
    <Table
      label="Records"
      rows={records}
      keyOf={({ partition, offset }) => `${partition} ${offset}`}
      isCurrent={({ partition, offset }) => `${offset}` === opened && `${partition ?? openedIn}` === `${openedIn}`}
      columns={[
        records[0]?.partition !== undefined && { title: 'Partition', kind: 'number', cell: (line) => line.partition },
        {
          title: 'Offset',
          kind: 'number',
          cell: ({ partition, offset }) => <a href={linkWith({ record: offset, in: partition })}>{offset}</a>,
        },
        !opened && { title: 'Time (UTC)', kind: 'minor muted', cell: (line) => stampOf(line.timestamp) },
        {
          title: 'Key',
          kind: 'clipped',
          cell: (line) => !isMarker(line) && <PayloadLine of={line.key} format={format} />,
        },
        {
          title: 'Value',
          kind: 'wide',
          cell: (line) => (
            <span class="named">
              <KindChip kind={line.kind} />
              {!isMarker(line) && <PayloadLine of={line.value} format={format} ifNull="null (tombstone)" />}
            </span>
          ),
        },
        { title: 'Size', kind: 'number minor muted', cell: ({ value }) => formatBytes(value?.sizeBytes ?? 0) },
      ]}
    />
  );
}

interface RecordProps {
  title: string;
  place: { topic: string; partition: string; offset: string };
  format: Format;
}

export function RecordPanel({ title, place, format }: RecordProps) {
  const asking = useReport('records', { ...place, opened: 1 }, { atLeastMs: IN_PLACE_MS, follow: IN_PLACE });
  return (
    <Panel title={title} closing={{ record: null, in: null }}>
      <Loaded from={asking}>
        {({ records: [record], damage, problem }) =>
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
                text={
                  problem ??
                  damage[0] ??
                  'Retention or the cleaner has removed it, or it is yet to be written. Choose another.'
                }
              />
            </Empty>
          )
        }
      </Loaded>
    </Panel>
  );
}
