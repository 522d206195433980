import { formatBytes } from '../../config/units.ts';
import type { Span, TopicPage as Topic } from '../../reports/console/topic.ts';
import { counted, formatCount } from '../../reports/words.ts';
import { useIsCluster, useReport } from '../api.ts';
import { linkTo, type Params } from '../location.ts';
import { Pager, Switch } from '../parts/controls.tsx';
import { LimitGauges } from '../parts/gauges.tsx';
import { Figures, TopicHeading } from '../parts/heading.tsx';
import { Legend, MarkList, Replicas } from '../parts/legend.tsx';
import { PartitionPicture, Ruler, useScale } from '../parts/picture.tsx';
import { Caveats, Empty, Loaded, Prose } from '../parts/states.tsx';

const MAX_LANES = 3;

/** Choosing one segment opens it, and choosing a run of segments zooms in. */
export const choosing = ({ count, baseOffset, endOffset }: Span): Params =>
  count > 1 ? { start: baseOffset, end: endOffset, from: null } : { segment: baseOffset, batch: null };

/** All partitions are drawn to one scale. */
export function Partitions({ topic, report }: { topic: string; report: Topic }) {
  const { rows } = report.partitions;
  const pictures = rows.flatMap(({ picture }) => picture ?? []);
  const scaleBytes = useScale(Math.max(0, ...pictures.map(({ sizeBytes }) => sizeBytes)));
  return (
    <>
      <div class="key">
        <Legend pictures={pictures} isTiered={report.remoteBytes !== null} />
        <Ruler scaleBytes={scaleBytes} />
      </div>
      {rows.map(({ partition, placement, picture, segmentCount, offlineCause }) => (
        <section key={partition} class="partition" aria-label={`Partition ${partition}`}>
          <header>
            <h2>
              {picture ? (
                <a href={linkTo(['topics', topic, partition])}>Partition {partition}</a>
              ) : (
                `Partition ${partition}`
              )}
            </h2>
            {picture && (
              <span>
                {formatBytes(picture.sizeBytes)} in {counted(segmentCount, 'segment')}
              </span>
            )}
            <Replicas placement={placement} />
            {picture && <MarkList picture={picture} />}
          </header>
          {picture ? (
            <PartitionPicture
              picture={picture}
              scaleBytes={scaleBytes}
              nowMs={report.nowMs}
              maxLanes={MAX_LANES}
              linkOf={(span) => linkTo(['topics', topic, partition], choosing(span))}
            />
          ) : (
            <p class={`absent ${offlineCause ? 'bad' : ''}`}>
              <Prose
                text={offlineCause ? `It cannot be read. ${offlineCause}` : 'This directory has no replica of it.'}
              />
            </p>
          )}
        </section>
      ))}
    </>
  );
}

function PartitionJump({ topic }: { topic: string }) {
  const jump = (event: SubmitEvent): void => {
    event.preventDefault();
    location.assign(linkTo(['topics', topic, Number(new FormData(event.currentTarget as HTMLFormElement).get('to'))]));
  };
  return (
    <form onSubmit={jump}>
      <input name="to" type="number" min={0} required aria-label="Go to partition" placeholder="Go to partition" />
    </form>
  );
}

export function TopicPage({ topic, query }: { topic: string; query: URLSearchParams }) {
  const isCluster = useIsCluster();
  const troubled = query.get('troubled');
  const asking = useReport('topic', { topic, from: query.get('from'), troubled });
  return (
    <>
      <TopicHeading topic={topic} tab="Segments" />
      <Loaded from={asking}>
        {(report) => (
          <>
            <div class="summary">
              <p class="lead">{report.policy}</p>
              <Figures
                of={{
                  Partitions: formatCount(report.partitionCount),
                  Segments: formatCount(report.segmentCount),
                  [isCluster ? 'One replica' : 'On disk']: formatBytes(report.sizeBytes),
                  Remote: report.remoteBytes === null ? null : formatBytes(report.remoteBytes),
                }}
              />
            </div>
            <LimitGauges limits={report.limits} nowMs={report.nowMs} />
            <section class="card">
              {(report.troubledCount > 0 || troubled !== null) && (
                <header>
                  <p class="warn">
                    {counted(report.troubledCount, 'partition')} offline, under-replicated or not shown
                  </p>
                  <Switch
                    label="Partitions"
                    of={[
                      ['All', troubled === null, { troubled: null, from: null }],
                      ['Only those', troubled !== null, { troubled: 1, from: null }],
                    ]}
                  />
                </header>
              )}
              {report.partitions.count > 0 ? (
                <Partitions topic={topic} report={report} />
              ) : (
                <Empty title="All are in sync">Choose All to see them.</Empty>
              )}
              <Pager page={report.partitions}>
                <PartitionJump topic={topic} />
              </Pager>
            </section>
            <Caveats of={report} />
          </>
        )}
      </Loaded>
    </>
  );
}
