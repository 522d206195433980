import { useMemo, useState } from 'preact/hooks';
import { formatBytes } from '../../config/units.ts';
import type { History, HomeLine } from '../../reports/console/home.ts';
import type { DoctorReport } from '../../reports/doctor/examine.ts';
import { retentionOf } from '../../reports/sentences.ts';
import { formatCount } from '../../reports/words.ts';
import { type Responses, useIsCluster, useReport } from '../api.ts';
import { ageOf, inTime } from '../format.ts';
import { linkTo } from '../location.ts';
import { Chart, type Sample } from '../parts/chart.tsx';
import { Pager, Search, Switch } from '../parts/controls.tsx';
import { FindingCount, Findings } from '../parts/findings.tsx';
import { Directories } from '../parts/gauges.tsx';
import { Figures, Heading } from '../parts/heading.tsx';
import { HistoryCharts } from '../parts/history.tsx';
import { Caveats, Empty, Loaded } from '../parts/states.tsx';
import { Table } from '../parts/table.tsx';
import { Rates } from '../rates.ts';

type Home = Responses['home'];

function PastCharts({ history: { fromMs, stepMs, bytes } }: { history: History }) {
  let sumBytes = 0;
  const sums = bytes.map((each, step): Sample => {
    sumBytes += each;
    return [fromMs + step * stepMs, sumBytes];
  });
  const rates = bytes.map((each, step): Sample => [fromMs + step * stepMs, (1000 * each) / stepMs]);
  return (
    <div class="pair">
      <Chart title="Disk, by when it was written" lines={[['kept', 'closed']]} samples={sums} isLive={false} />
      <Chart
        title="Throughput, by the segments that remain"
        lines={[['in', 'active']]}
        samples={rates}
        unit="/s"
        isLive={false}
      />
    </div>
  );
}

function TopicName({ line }: { line: HomeLine }) {
  const unreadCount = Math.max(line.offlineCount, line.leaderlessCount);
  // A leader that does not answer the console may well serve its clients.
  const offlineCount = useIsCluster() ? line.leaderlessCount : unreadCount;
  return (
    <span class="named">
      <a href={linkTo(['topics', line.topic])}>{line.topic}</a>
      {line.isInternal && <span class="chip minor">internal</span>}
      {offlineCount > 0 && <span class="chip bad">{formatCount(offlineCount)} offline</span>}
      {unreadCount > offlineCount && <span class="chip warn">{formatCount(unreadCount - offlineCount)} not shown</span>}
      {line.underReplicatedCount > 0 && (
        <span class="chip warn">{formatCount(line.underReplicatedCount)} under-replicated</span>
      )}
    </span>
  );
}

function Topics({ home: { topics, nowMs, remoteBytes } }: { home: Home }) {
  const rates = useMemo(() => new Rates(), []);
  rates.add(nowMs, new Map(topics.rows.map(({ topic, bytesWritten }) => [topic, bytesWritten ?? NaN])));
  const mostBytes = Math.max(1, ...topics.rows.map((line) => line.sizeBytes + (line.remoteBytes ?? 0)));
  const bar = (look: string, sizeBytes: number | null) =>
    sizeBytes ? <i class={look} style={{ width: `${(100 * sizeBytes) / mostBytes}%` }} /> : null;
  const rateOf = ({ topic }: HomeLine): string => {
    const rate = rates.perSecond(topic);
    return rate ? `${formatBytes(rate)}/s` : '–';
  };
  return (
    <Table
      label="Topics"
      rows={topics.rows}
      keyOf={({ topic }) => topic}
      columns={[
        { title: 'Topic', kind: 'wraps name', cell: (line) => <TopicName line={line} /> },
        {
          title: remoteBytes === null ? 'Size' : 'Local',
          kind: 'number steady',
          cell: (line) => formatBytes(line.sizeBytes),
        },
        {
          title: '',
          kind: 'minor bars',
          cell: (line) => (
            <span class="meter">
              {bar('closed', line.sizeBytes)}
              {bar('remote', line.remoteBytes)}
            </span>
          ),
        },
        remoteBytes !== null && {
          title: 'Remote',
          kind: 'number minor steady',
          cell: (line) => (line.remoteBytes === null ? '–' : formatBytes(line.remoteBytes)),
        },
        topics.rows[0]?.bytesWritten !== null && { title: 'Writes', kind: 'number minor steady', cell: rateOf },
        { title: 'Partitions', kind: 'number', cell: (line) => formatCount(line.partitionCount) },
        { title: 'Segments', kind: 'number minor', cell: (line) => formatCount(line.segmentCount) },
        { title: 'Retention', kind: 'minor spaced', cell: retentionOf },
        { title: 'Oldest', kind: 'number minor', cell: (line) => ageOf(line.oldestMs, nowMs) },
        {
          title: 'Next deletion',
          kind: 'number minor',
          cell: ({ nextDeletionAtMs: atMs }) => (atMs === null ? '–' : inTime(atMs, nowMs)),
        },
      ]}
    />
  );
}

export function HomePage({ query }: { query: URLSearchParams }) {
  const [filter, from, sort] = ['filter', 'from', 'sort'].map((name) => query.get(name));
  const asking = useReport('home', { filter, from, sort });
  const { report } = asking;
  const isCluster = useIsCluster();
  const [doctor, setDoctor] = useState<DoctorReport | undefined>(undefined);
  return (
    <>
      <Heading title="Topics">
        {report && (
          <Figures
            of={{
              Topics: formatCount(report.topicCount),
              Partitions: formatCount(report.partitionCount),
              Segments: formatCount(report.segmentCount),
              [isCluster ? 'One replica' : 'On disk']: formatBytes(report.sizeBytes),
              Findings: <FindingCount of={doctor} />,
            }}
          />
        )}
      </Heading>
      <Loaded from={asking}>
        {(home) => (
          <>
            {home.origin === 'broker' ? <HistoryCharts /> : home.history && <PastCharts history={home.history} />}
            <section class="card">
              <header>
                <Search label="Filter topics" query={query} />
                <Switch
                  label="Order"
                  of={[
                    ['By name', sort !== 'size', { sort: null, from: null }],
                    ['By size', sort === 'size', { sort: 'size', from: null }],
                  ]}
                />
              </header>
              {home.topics.count > 0 ? (
                <Topics home={home} />
              ) : home.topicCount > 0 ? (
                <Empty title="No topic matches">Clear the filter to see them all.</Empty>
              ) : (
                <Empty title="No topics yet">
                  Write a first record with <code>klamm produce --topic greetings</code>, or run <code>klamm demo</code>{' '}
                  to watch a busy broker.
                </Empty>
              )}
              <Pager page={home.topics} />
            </section>
            <Findings onReport={setDoctor} />
            <Directories of={home.directories} nowMs={home.nowMs} namesBrokers={isCluster} />
            <Caveats of={home} />
          </>
        )}
      </Loaded>
    </>
  );
}
