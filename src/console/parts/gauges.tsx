// Bars that show how much of a limit is used.
import type { ComponentChildren } from 'preact';
import { EVERY_GROUP } from '../../config/retention-groups.ts';
import { formatBytes, formatDuration } from '../../config/units.ts';
import type { BudgetUse } from '../../reports/budget.ts';
import type { Limits } from '../../reports/console/topic.ts';
import type { DirectoryView } from '../../reports/source/view.ts';
import { listed } from '../../reports/words.ts';
import { inTime, spanOf } from '../format.ts';
import { Prose } from './states.tsx';

/** A disk or a budget is drawn in amber from this share on. */
const NEARLY_FULL = 0.9;

interface Props {
  title: string;
  share: number;
  /** This is one of the style sheet's colours. */
  colour?: string;
  reading: string;
  children?: ComponentChildren;
}

export function Gauge({ title, share, colour = 'closed', reading, children }: Props) {
  const percent = 100 * Math.max(0, Math.min(1, share || 0));
  return (
    <section class="gauge" aria-label={title}>
      <header>
        <h3>{title}</h3>
        <b>{reading}</b>
      </header>
      <div class="level" aria-hidden="true">
        <i style={{ width: `${percent}%`, background: `var(--${colour})` }} />
      </div>
      {children && <p>{children}</p>}
    </section>
  );
}

function BudgetGauge({ use: { usedBytes, maxBytes, shortage } }: { use: BudgetUse }) {
  const share = usedBytes / maxBytes;
  return (
    <Gauge
      title="Budget"
      share={share}
      colour={shortage ? 'due' : share < NEARLY_FULL ? 'closed' : 'dirty'}
      reading={`${formatBytes(usedBytes)} of ${formatBytes(maxBytes)}`}
    >
      {shortage ? (
        <span class="bad">
          Records are being rejected. <Prose text={shortage} />
        </span>
      ) : (
        share >= NEARLY_FULL && 'The oldest records of the largest topics are deleted as room is needed.'
      )}
    </Gauge>
  );
}

interface Directory extends DirectoryView {
  readonly brokerId?: number | undefined;
  readonly budget: BudgetUse | null;
  readonly fillsAtMs?: number | null;
}

export function Directories({
  of,
  nowMs,
  namesBrokers,
}: {
  of: readonly Directory[];
  nowMs: number;
  namesBrokers: boolean;
}) {
  if (of.length === 0) return null;
  return (
    <section class="card directories" aria-label="Log directories">
      <header>
        <h2>Log directories</h2>
      </header>
      {of.map(({ brokerId, path, totalBytes, usableBytes, fillsAtMs = null, failure, isFull, budget }) => {
        const share = 1 - usableBytes / totalBytes;
        return (
          <div key={`${brokerId} ${path}`} class="gauges">
            <p class="place">
              {namesBrokers && <b>Broker {brokerId} </b>}
              <code>{path}</code>
              {isFull && <span class="chip bad">full</span>}
            </p>
            {failure === undefined ? (
              <Gauge
                title="Disk"
                share={share}
                colour={isFull ? 'due' : share < NEARLY_FULL ? 'closed' : 'dirty'}
                reading={`${formatBytes(usableBytes)} of ${formatBytes(totalBytes)} free`}
              >
                {fillsAtMs !== null && `At today's rates it fills ${inTime(fillsAtMs, nowMs)}.`}
              </Gauge>
            ) : (
              <p class="bad">Offline. {failure}</p>
            )}
            {budget && <BudgetGauge use={budget} />}
          </div>
        );
      })}
    </section>
  );
}

export function LimitGauges({
  limits: { maxAge, waiting },
  budget,
  nowMs,
}: {
  limits: Limits;
  budget?: BudgetUse | null;
  nowMs: number;
}) {
  if (!maxAge && !waiting && !budget) return null;
  const ageMs = nowMs - (maxAge?.oldestMs ?? nowMs);
  return (
    <div class="card gauges">
      {maxAge && (
        <Gauge
          title="Maximum age"
          share={ageMs / maxAge.maxAgeMs}
          reading={`${maxAge.oldestMs === null ? 'no records' : spanOf(Math.min(ageMs, maxAge.maxAgeMs))} of ${formatDuration(maxAge.maxAgeMs)}`}
        >
          {maxAge.oldestMs !== null &&
            `The oldest record expires ${inTime(maxAge.oldestMs + maxAge.maxAgeMs, nowMs)}, read or not.`}
        </Gauge>
      )}
      {waiting && (
        <Gauge
          title="Waiting for groups"
          share={waiting.heldBackBytes / waiting.sizeBytes}
          colour="dirty"
          reading={`${formatBytes(waiting.heldBackBytes)} of ${formatBytes(waiting.sizeBytes)}`}
        >
          That much is past retention, and stays until it is read by{' '}
          <bdi>{waiting.groups.includes(EVERY_GROUP) ? 'all groups' : listed(waiting.groups)}</bdi>.
        </Gauge>
      )}
      {budget && <BudgetGauge use={budget} />}
    </div>
  );
}
