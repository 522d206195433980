import { formatBytes, formatDuration } from '../../config/units.ts';
import type { BackupLine, BrokerLine, MirroredTopic, MirrorLine } from '../../reports/console/brokers.ts';
import { counted, formatCount } from '../../reports/words.ts';
import { useReport } from '../api.ts';
import { ageOf, inTime, spanOf, stampOf } from '../format.ts';
import { linkTo, linkWith } from '../location.ts';
import { Directories, Gauge } from '../parts/gauges.tsx';
import { Figures, Heading } from '../parts/heading.tsx';
import { HistoryCharts } from '../parts/history.tsx';
import { Loaded, Prose } from '../parts/states.tsx';
import { Table } from '../parts/table.tsx';

const EVERY_MS = 2000;
/** Any other cause of a broker's absence is spelled out. */
const DOWN = 'is down';
/** A backup takes a while, so it is late only after this many intervals. */
const LATE_INTERVALS = 2;

function BrokerName({ line, isChosen }: { line: BrokerLine; isChosen: boolean }) {
  const { id, absence, isController, isStopping, outOfSyncCount } = line;
  return (
    <span class="named">
      <a href={linkWith({ broker: isChosen ? null : id })}>Broker {id}</a>
      {isController && <span class="chip accent">controller</span>}
      {absence && <span class="chip bad">{absence === DOWN ? 'down' : 'no answer'}</span>}
      {isStopping && <span class="chip warn">stopping</span>}
      {outOfSyncCount > 0 && <span class="chip warn">{formatCount(outOfSyncCount)} out of sync</span>}
    </span>
  );
}

function Brokers({ lines, chosen, nowMs }: { lines: readonly BrokerLine[]; chosen: string | null; nowMs: number }) {
  const reading = (field: 1 | 3 | 4, unit: string) => (line: BrokerLine) =>
    line.state ? formatBytes(line.state.now[field]) + unit : '–';
  return (
    <section class="card">
      <Table
        label="Brokers"
        rows={lines}
        keyOf={({ id }) => id}
        isCurrent={({ id }) => `${id}` === chosen}
        columns={[
          {
            title: 'Broker',
            kind: 'wraps',
            cell: (line) => <BrokerName line={line} isChosen={`${line.id}` === chosen} />,
          },
          { title: 'Listeners', kind: 'minor wraps muted', cell: ({ listeners }) => listeners.join(', ') },
          lines.some(({ rack }) => rack) && { title: 'Rack', kind: 'minor wraps', cell: ({ rack }) => rack },
          { title: 'Leads', kind: 'number', cell: ({ leaderCount }) => formatCount(leaderCount) },
          { title: 'Replicas', kind: 'number minor', cell: ({ replicaCount }) => formatCount(replicaCount) },
          { title: 'On disk', kind: 'number steady', cell: reading(1, '') },
          { title: 'In', kind: 'number minor steady', cell: reading(3, '/s') },
          { title: 'Out', kind: 'number minor steady', cell: reading(4, '/s') },
          {
            title: 'Up for',
            kind: 'number minor steady',
            cell: ({ state }) => ageOf(state?.startedAtMs ?? null, nowMs),
          },
        ]}
      />
      {lines.map(
        ({ id, absence }) =>
          absence &&
          absence !== DOWN && (
            <p key={id} class="notice bad">
              <Prose text={`Broker ${id} ${absence}.`} />
            </p>
          ),
      )}
    </section>
  );
}

function Backup({ line: { url, takenAtMs, schedule }, nowMs }: { line: BackupLine; nowMs: number }) {
  const age = takenAtMs === null ? 'none yet' : `${spanOf(nowMs - takenAtMs)} old`;
  const cut = takenAtMs !== null && `It has the cluster as of ${stampOf(takenAtMs).slice(0, 19)} UTC. `;
  const sinceMs = takenAtMs ?? schedule?.sinceMs ?? nowMs;
  const share = schedule ? (nowMs - sinceMs) / schedule.intervalMs : 0;
  return (
    <div class="gauges">
      <p class="place">
        <code>{url}</code>
        {share > LATE_INTERVALS && <span class="chip bad">late</span>}
        {!!schedule?.failureCount && <span class="chip warn">{formatCount(schedule.failureCount)} failed</span>}
      </p>
      {schedule ? (
        <Gauge
          title="Latest backup"
          share={share}
          colour={share > LATE_INTERVALS ? 'due' : takenAtMs === null ? 'dirty' : 'active'}
          reading={age}
        >
          {cut}One is taken every {formatDuration(schedule.intervalMs)}
          {takenAtMs !== null && `, and the next is due ${inTime(takenAtMs + schedule.intervalMs, nowMs)}`}.
          {schedule.failureCount > 0 && " The brokers' logs say why some have failed."}
        </Gauge>
      ) : (
        <p>
          <b>Latest backup: {age}.</b> {cut}No broker that answers takes one here on a schedule.
        </p>
      )}
    </div>
  );
}

function MirroredState({ of: { partitionCount, followingCount, haltedCount } }: { of: MirroredTopic }) {
  if (haltedCount > 0) return <span class="chip bad">{formatCount(haltedCount)} halted</span>;
  if (followingCount >= partitionCount) return <span class="chip good">following</span>;
  return <span class="chip warn">{formatCount(partitionCount - followingCount)} not following</span>;
}

/** A partition that does not follow cannot know how far its source has come. */
function mirrorLagOf({ lagRecords, unknownCount, followingCount, partitionCount }: MirroredTopic): string {
  if (unknownCount === 0 && followingCount >= partitionCount) return formatCount(lagRecords);
  return lagRecords > 0 ? `at least ${formatCount(lagRecords)}` : 'unknown';
}

function Mirror({ line: { name, source, topics, topicCount } }: { line: MirrorLine }) {
  const most = Math.max(1, ...topics.map(({ lagRecords }) => lagRecords));
  return (
    <section class="card" aria-label={`Mirror ${name}`}>
      <header>
        <h2>Mirror {name}</h2>
        <span class="aside">
          follows {counted(topicCount, 'topic')} of <code>{source}</code>
        </span>
      </header>
      {topics.length > 0 && (
        <Table
          label={`Topics of mirror ${name}`}
          rows={topics}
          keyOf={({ topic }) => topic}
          columns={[
            {
              title: 'Topic',
              kind: 'wraps',
              cell: (line) => (
                <>
                  <span class="named">
                    <a href={linkTo(['topics', line.topic])}>{line.topic}</a>
                    <MirroredState of={line} />
                  </span>
                  {line.fault && (
                    <p class="aside">
                      <Prose text={line.fault} />
                    </p>
                  )}
                </>
              ),
            },
            { title: 'Partitions', kind: 'number minor', cell: ({ partitionCount }) => formatCount(partitionCount) },
            {
              title: 'Lag',
              kind: 'number steady',
              cell: mirrorLagOf,
            },
            {
              title: '',
              kind: 'minor bars',
              cell: ({ lagRecords }) => (
                <span class="meter">{lagRecords > 0 && <i style={{ width: `${(100 * lagRecords) / most}%` }} />}</span>
              ),
            },
          ]}
        />
      )}
      {topicCount > topics.length && (
        <p class="foot">
          <span>
            <Prose
              text={`${counted(topicCount - topics.length, 'more topic')} did not fit. \`klamm mirror --describe\` lists them all.`}
            />
          </span>
        </p>
      )}
    </section>
  );
}

export function BrokersPage({ query }: { query: URLSearchParams }) {
  const chosen = query.get('broker');
  const asking = useReport('brokers', {}, { atLeastMs: EVERY_MS });
  const lines = asking.report?.brokers;
  return (
    <>
      <Heading title="Brokers">
        {lines && <Figures of={{ Answering: `${lines.filter(({ state }) => state).length} of ${lines.length}` }} />}
      </Heading>
      <Loaded from={asking}>
        {({ brokers, backups, mirrors, nowMs }) => (
          <>
            <Brokers lines={brokers} chosen={chosen} nowMs={nowMs} />
            <HistoryCharts key={chosen} broker={chosen} />
            <Directories
              of={brokers
                .filter(({ id }) => `${id}` === (chosen ?? `${id}`))
                .flatMap(({ id, state }) => state?.directories.map((each) => ({ ...each, brokerId: id })) ?? [])}
              nowMs={nowMs}
              namesBrokers={brokers.length > 1}
            />
            <section class="card" aria-label="Backups">
              <header>
                <h2>Backups</h2>
                {backups.length === 0 && (
                  <span class="aside">
                    <Prose text="None has been taken. Run `klamm backup`, or set `klamm.backup.url`." />
                  </span>
                )}
              </header>
              {backups.map((line) => (
                <Backup key={line.url} line={line} nowMs={nowMs} />
              ))}
            </section>
            {mirrors.map((line) => (
              <Mirror key={line.name} line={line} />
            ))}
          </>
        )}
      </Loaded>
    </>
  );
}
