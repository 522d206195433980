import type { GroupLine } from '../../reports/console/groups.ts';
import type { GroupLag } from '../../reports/lag.ts';
import { lagOf } from '../../reports/sentences.ts';
import { counted, formatCount } from '../../reports/words.ts';
import { useReport } from '../api.ts';
import { linkTo } from '../location.ts';
import { Pager, Search, Switch } from '../parts/controls.tsx';
import { Figures, Heading } from '../parts/heading.tsx';
import { LossTime } from '../parts/loss.tsx';
import { Caveats, Empty, Loaded } from '../parts/states.tsx';
import { type Column, Table } from '../parts/table.tsx';

const LEAD = 'How far behind each is, and when retention deletes its next record if it reads no further.';

const nameOf = (group: string): string => group || '(empty name)';

/** A partition's lag is negative beyond its end, as in Kafka's tool. That makes up for no other partition's. */
const shownLagOf = (row: GroupLine | GroupLag): string =>
  'unseenCount' in row
    ? (row.unseenCount > 0 ? 'at least ' : '') + formatCount(lagOf(row))
    : formatCount(lagOf(row) - (row.aheadRecords ?? 0));

const waitOf = ({ isWaitedFor }: GroupLine | GroupLag) =>
  isWaitedFor && (
    <span class="chip accent" title="klamm.retention.groups keeps records until this group has read them">
      retention waits
    </span>
  );

function lagColumns<Row extends GroupLine | GroupLag>(rows: readonly Row[], nowMs: number): (Column<Row> | false)[] {
  const most = Math.max(1, ...rows.map(lagOf));
  return [
    { title: 'Lag', kind: 'number steady', cell: shownLagOf },
    {
      title: '',
      kind: 'minor bars',
      cell: ({ lagRecords, lostRecords }) => (
        <span class="meter">
          {lostRecords > 0 && <i class="due" style={{ width: `${(100 * lostRecords) / most}%` }} />}
          {lagRecords > 0 && <i class="closed" style={{ width: `${(100 * lagRecords) / most}%` }} />}
        </span>
      ),
    },
    rows.some(({ lostRecords }) => lostRecords > 0) && {
      title: 'Of which lost',
      kind: 'number',
      cell: ({ lostRecords }) => (lostRecords > 0 ? <span class="bad">{formatCount(lostRecords)}</span> : '–'),
    },
    { title: 'Loses records', kind: 'number steady', cell: (row) => <LossTime of={row} nowMs={nowMs} /> },
  ];
}

const stateOf = (state: string | null) =>
  state && <span class={`chip ${state === 'Stable' ? 'good' : ''}`}>{state}</span>;

export function GroupsPage({ query }: { query: URLSearchParams }) {
  const [filter, from, sort] = ['filter', 'from', 'sort'].map((name) => query.get(name));
  const asking = useReport('groups', { filter, from, sort });
  return (
    <>
      <Heading title="Groups" lead={LEAD} />
      <section class="card">
        <header>
          <Search label="Filter groups" query={query} />
          <Switch
            label="Order"
            of={[
              ['By lag', sort !== 'name', { sort: null, from: null }],
              ['By name', sort === 'name', { sort: 'name', from: null }],
            ]}
          />
        </header>
        <Loaded from={asking}>
          {({ groups, nowMs }) =>
            groups.count > 0 ? (
              <>
                <Table
                  label="Groups"
                  rows={groups.rows}
                  keyOf={({ group }) => group}
                  columns={[
                    {
                      title: 'Group',
                      kind: 'wraps',
                      cell: (line) => (
                        <span class="named">
                          <a href={linkTo(['groups'], { id: line.group })}>
                            <bdi>{nameOf(line.group)}</bdi>
                          </a>
                          {waitOf(line)}
                        </span>
                      ),
                    },
                    groups.rows.some(({ state }) => state) && {
                      title: 'State',
                      kind: 'minor',
                      cell: ({ state }) => stateOf(state),
                    },
                    {
                      title: 'Topics',
                      kind: 'minor wraps',
                      cell: ({ topics, topicCount }) =>
                        topics.join(', ') +
                        (topicCount > topics.length ? ` and ${topicCount - topics.length} more` : ''),
                    },
                    ...lagColumns(groups.rows, nowMs),
                  ]}
                />
                <Pager page={groups} />
              </>
            ) : filter ? (
              <Empty title="No group matches">Clear the filter to see them all.</Empty>
            ) : (
              <Empty title="No groups yet">
                A group appears once a consumer joins or commits, as with{' '}
                <code>klamm consume --topic greetings --group readers</code>.
              </Empty>
            )
          }
        </Loaded>
      </section>
      <Caveats of={asking.report} />
    </>
  );
}

export function GroupPage({ group, query }: { group: string; query: URLSearchParams }) {
  const asking = useReport('group', { id: group, from: query.get('from') });
  const { report } = asking;
  return (
    <>
      <Heading title={nameOf(group)} trail={[['Groups', linkTo(['groups'])]]}>
        {report && (
          <Figures
            of={{
              State: report.state,
              Lag: shownLagOf(report),
              'Loses records': <LossTime of={report} nowMs={report.nowMs} />,
            }}
          />
        )}
      </Heading>
      {!!report?.unseenCount && (
        <p class="notice warn">
          Its lag in {counted(report.unseenCount, 'partition')} is left out, since no replica can be read.
        </p>
      )}
      <section class="card">
        <Loaded from={asking}>
          {({ partitions, nowMs }) =>
            partitions.count > 0 ? (
              <>
                <Table
                  label="Partitions"
                  rows={partitions.rows}
                  keyOf={({ topic, partition }) => `${topic}-${partition}`}
                  columns={[
                    {
                      title: 'Partition',
                      kind: 'wraps',
                      cell: (lag) => (
                        <span class="named">
                          <a href={linkTo(['topics', lag.topic, lag.partition])}>
                            {lag.topic}-{lag.partition}
                          </a>
                          {waitOf(lag)}
                          {lag.aheadRecords && <span class="chip warn">beyond the end</span>}
                        </span>
                      ),
                    },
                    {
                      title: 'Committed offset',
                      kind: 'number minor',
                      cell: ({ topic, partition, committedOffset: offset }) => (
                        <a href={linkTo(['topics', topic, 'records'], { partition, offset })}>{offset}</a>
                      ),
                    },
                    ...lagColumns(partitions.rows, nowMs),
                  ]}
                />
                <Pager page={partitions} />
              </>
            ) : (
              <Empty title="No offsets">Its lag shows once it commits an offset.</Empty>
            )
          }
        </Loaded>
      </section>
      <Caveats of={report} />
    </>
  );
}
