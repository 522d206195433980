import { formatBytes } from '../../config/units.ts';
import type { BatchLine, SegmentDetail } from '../../reports/console/segment.ts';
import type { SegmentReport } from '../../reports/explain/segments.ts';
import { deletionTimeOf } from '../../reports/sentences.ts';
import { formatCount } from '../../reports/words.ts';
import { useReport } from '../api.ts';
import { inTime, rangeOf, sentence, stampOf } from '../format.ts';
import { linkTo, linkWith } from '../location.ts';
import { Panel } from '../parts/controls.tsx';
import { Figures } from '../parts/heading.tsx';
import { Swatch } from '../parts/legend.tsx';
import { Loaded, Prose } from '../parts/states.tsx';
import { Table } from '../parts/table.tsx';

export function SegmentSwatch({ segment, nowMs }: { segment: SegmentReport; nowMs: number }) {
  return <Swatch of={{ ...segment, isDue: (segment.goesAtMs ?? Infinity) <= nowMs }} />;
}

function Explanation({ detail: { segment, cleaning, nowMs } }: { detail: SegmentDetail }) {
  const { baseOffset, endOffset, records, markers, newestMs, isProvisional } = segment;
  const facts = {
    State: <SegmentSwatch segment={segment} nowMs={nowMs} />,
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

export type PartitionPlace = { topic: string; partition: number; query: URLSearchParams };

export function SegmentPanel({ topic, partition, query }: PartitionPlace) {
  const [segment, batch] = [query.get('segment'), query.get('batch')];
  const asking = useReport('segment', { topic, partition, segment, batch });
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
