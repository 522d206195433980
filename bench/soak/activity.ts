import type { BrokerProcess } from '../../test/support/broker-process.ts';

/** What has been done, by the heading of its column. */
export type Work = Record<'Records' | 'Transactions' | 'Groups' | 'Connections' | 'Topics', number>;

/** One strand of the mixed run. Each function throws if the broker answers wrongly. */
export interface Activity {
  everyMs: number;
  step(turn: number): Promise<void>;
  /** Checks that the broker's background work has happened, and says what it found. */
  conclude?(): Promise<string>;
}

export type StartActivity = (broker: BrokerProcess, work: Work) => Activity | Promise<Activity>;
