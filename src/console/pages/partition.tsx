import { formatBytes } from '../../config/units.ts';
import type { BatchLine, SegmentDetail } from '../../reports/console/segment.ts';
import type { SegmentReport } from '../../reports/explain/segments.ts';
import { deletionTimeOf } from '../../reports/sentences.ts';
import { counted, formatCount, formatShare } from '../../reports/words.ts';
import { type Responses, useIsCluster, useReport } from '../api.ts';
import { ageOf, inTime, rangeOf, sentence, stampOf } from '../format.ts';
import { linkTo, linkWith } from '../location.ts';
import { Pager, Panel, Switch } from '../parts/controls.tsx';
import { LimitGauges } from '../parts/gauges.tsx';
import { Figures, TopicHeading } from '../parts/heading.tsx';
import { Legend, MarkList, Replicas, Swatch } from '../parts/legend.tsx';
import { PartitionPicture, Ruler, useScale } from '../parts/picture.tsx';
import { Caveats, Loaded, Prose } from '../parts/states.tsx';
import { Table } from '../parts/table.tsx';
import { choosing } from './topic.tsx';

const MAX_LANES = 100;

interface Props {
  report: Responses['partition'];
  selectedOffset: number | undefined;
}

function Drawing({ report, selectedOffset }: Props) {
  const { picture, rolling, cleaning, remote, waiting, erasures, damage, segments, segmentCount } = report;
  const scaleBytes = useScale(picture.sizeBytes);
  const notes = [
    ['Rolling', rolling],
    ['Cleaner', cleaning && `The dirty ratio is ${formatShare(cleaning.dirtyRatio)}. ${cleaning.why}`],
    ['Remote storage', remote?.why],
    ['Waiting for groups', waiting],
    ['Erasure', erasures.join(' ')],
    ['Damage', damage.join(' ')],
  ];
  return (
    <section class="card">
      <div class="key">
        <Legend pictures={[picture]} isTiered={remote !== null} />
        <Ruler scaleBytes={scaleBytes} />
      </div>
      <div class="partition large">
        <header>
          <Replicas placement={report.placement} />
          {segments.count < segmentCount && (
            <span>
              Showing {formatCount(segments.count)} of {counted(segmentCount, 'segment')}.{' '}
              <a href={linkWith({ start: null, end: null, from: null })}>Show all</a>
            </span>
          )}
          <MarkList picture={picture} />
        </header>
        <PartitionPicture
          picture={picture}
          scaleBytes={scaleBytes}
          nowMs={report.nowMs}
          maxLanes={MAX_LANES}
          selectedOffset={selectedOffset}
          linkOf={(span) => linkWith(choosing(span))}
        />
      </div>
      <dl class="notes">
        {notes.map(
          ([name, text]) =>
            text && (
              <div key={name} class={name === 'Damage' ? 'bad' : ''}>
                <dt>{name}</dt>
                <dd>
                  <Prose text={text} />
                </dd>
              </div>
            ),
        )}
      </dl>
    </section>
  );
}

function Segments({ report: { segments, cleaning, nowMs }, selectedOffset = -1 }: Props) {
  const link = ({ baseOffset, endOffset }: SegmentReport) => (
    <a href={linkWith({ segment: baseOffset, batch: null })}>{rangeOf(baseOffset, endOffset)}</a>
  );
  return (
    <section class="card">
      <Table
        label="Segments"
        rows={segments.rows}
        keyOf={({ baseOffset }) => baseOffset}
        isCurrent={({ baseOffset, endOffset }) =>
          selectedOffset >= baseOffset && selectedOffset < Math.max(endOffset, baseOffset + 1)
        }
        columns={[
          { title: 'Offsets', cell: link },
          { title: 'State', cell: (segment) => <Swatch of={segment} /> },
          { title: 'Size', kind: 'number', cell: ({ sizeBytes }) => formatBytes(sizeBytes) },
          { title: 'Age', kind: 'number minor', cell: ({ newestMs }) => ageOf(newestMs, nowMs) },
          {
            title: 'Deleted at',
            kind: 'minor spaced steady',
            cell: (segment) => deletionTimeOf(segment, cleaning, nowMs, inTime).replace(' *', ''),
          },
          selectedOffset < 0 && { title: 'Reason', kind: 'wide minor muted', cell: ({ why }) => why },
        ]}
      />
      <Pager page={segments} />
    </section>
  );
}

export function PartitionPage({ topic, partition, query }: PartitionPlace) {
  const [start, end, from, segment, broker] = ['start', 'end', 'from', 'segment', 'broker'].map((name) =>
    query.get(name),
  );
  const asking = useReport('partition', { topic, partition, start, end, from, broker });
  const isCluster = useIsCluster();
  const selectedOffset = segment ? Number(segment) : undefined;
  return (
    <>
      <TopicHeading topic={topic} tab="Segments" partition={partition} />
      <Loaded from={asking}>
        {(report) => (
          <>
            <div class="summary">
              <p class="lead">{report.policy}</p>
              <Figures
                of={{
                  Segments: formatCount(report.segmentCount),
                  'On disk': formatBytes(report.sizeBytes),
                  Remote: report.remote && formatBytes(report.remote.sizeBytes),
                }}
              />
            </div>
            {isCluster && report.placement && report.placement.replicas.length > 1 && (
              <div class="tools">
                <Switch
                  label="Replica"
                  of={report.placement.replicas.map((id) => {
                    const isLeader = id === report.placement?.leader;
                    return [
                      `Broker ${id}${isLeader ? ', leader' : ''}`,
                      id === report.brokerId,
                      { broker: isLeader ? null : id, segment: null, batch: null },
                    ];
                  })}
                />
              </div>
            )}
            <LimitGauges limits={report.limits} budget={report.budget} nowMs={report.nowMs} />
            <Drawing report={report} selectedOffset={selectedOffset} />
            <div class="split">
              <Segments report={report} selectedOffset={selectedOffset} />
              {segment && <SegmentPanel key={segment} topic={topic} partition={partition} query={query} />}
            </div>
            <Caveats of={report} />
          </>
        )}
      </Loaded>
    </>
  );
}

function Explanation({ detail: { segment, cleaning, nowMs } }: { detail: SegmentDetail }) {
  const { baseOffset, endOffset, records, markers, newestMs, isProvisional } = segment;
  const facts = {
    State: <Swatch of={segment} />,
    Offsets: endOffset > baseOffset ? rangeOf(baseOffset, endOffset) : 'none yet',
    Records:
      records === null ? 'counting…' : formatCount(records) + (markers ? `, and ${formatCount(markers)} markers` : ''),
    Size: formatBytes(segment.sizeBytes),
    'Newest (UTC)': stampOf(newestMs ?? -1).slice(0, 19),
    'Deleted at': deletionTimeOf(segment, cleaning, nowMs, inTime).replace(' *', ''),
  };
  return (
    <div class="block">
      <p class="why">
        <b>Reason.</b> {sentence(segment.why).replace(/^Cleanup\.|^Retention\./, (name) => name.toLowerCase())}
        {isProvisional && ' The cleaner runs before then, and may merge or empty the segment, which changes the date.'}
      </p>
      <Figures of={facts} look="facts" />
    </div>
  );
}

type PartitionPlace = { topic: string; partition: number; query: URLSearchParams };

function SegmentPanel({ topic, partition, query }: PartitionPlace) {
  const [segment, batch] = [query.get('segment'), query.get('batch')];
  const asking = useReport('segment', { topic, partition, segment, batch, broker: query.get('broker') });
  const recordsAt = ({ baseOffset, lastOffset }: BatchLine) => (
    <a href={linkTo(['topics', topic, 'records'], { partition, offset: baseOffset })}>
      {rangeOf(baseOffset, lastOffset + 1)}
    </a>
  );
  return (
    <Panel title={`Segment ${asking.report?.segment.baseOffset ?? segment}`} closing={{ segment: null, batch: null }}>
      <Loaded from={asking}>
        {(detail) => (
          <>
            <Explanation detail={detail} />
            {detail.files.length > 0 && (
              <div class="block">
                <h3>Files</h3>
                <ul class="files">
                  {detail.files.map(({ path, sizeBytes, tier }) => (
                    <li key={path}>
                      <code title={path}>
                        <bdi>{path.split('/').at(-1)}</bdi>
                      </code>
                      {tier === 'remote' && <span class="chip">remote</span>}
                      <span>{formatBytes(sizeBytes)}</span>
                    </li>
                  ))}
                </ul>
              </div>
            )}
            <div class="block">
              <h3>Batches</h3>
              {detail.problem && (
                <p class="aside">
                  <Prose text={detail.problem} />
                </p>
              )}
              {!detail.problem && detail.batches.length === 0 && (
                <p class="aside">None. The next write lands in the active segment.</p>
              )}
            </div>
            {detail.batches.length > 0 && (
              <Table
                label="Batches"
                rows={detail.batches}
                keyOf={({ baseOffset }) => baseOffset}
                columns={[
                  { title: 'Offsets', cell: recordsAt },
                  {
                    title: 'Records',
                    kind: 'number',
                    cell: ({ records }) => (records < 0 ? '?' : formatCount(records)),
                  },
                  { title: 'Size', kind: 'number', cell: ({ sizeBytes }) => formatBytes(sizeBytes) },
                  detail.segment.tier !== 'remote' && {
                    title: 'Position',
                    kind: 'number',
                    cell: ({ position }) => position,
                  },
                  detail.batches.some(({ traits }) => traits.length > 0) && {
                    title: 'Kind',
                    kind: 'muted',
                    cell: ({ traits }) => traits.join(', '),
                  },
                ]}
              />
            )}
            {(batch || detail.nextOffset !== null) && (
              <div class="foot">
                {batch && (
                  <a class="button" href={linkWith({ batch: null })}>
                    First batches
                  </a>
                )}
                {detail.nextOffset !== null && (
                  <a class="button" href={linkWith({ batch: detail.nextOffset })}>
                    Next batches
                  </a>
                )}
              </div>
            )}
          </>
        )}
      </Loaded>
    </Panel>
  );
}
