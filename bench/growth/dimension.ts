import type { BrokerProcess } from '../../test/support/broker-process.ts';
import type { Settings } from '../../test/support/broker-requests.ts';

/** Of one operation. */
export interface Timing {
  wallUs: number;
  /** The broker's, with the background work that the operation leaves behind. */
  cpuUs: number;
}

export interface Reading {
  /** By the operation's title. */
  timings: Map<string, Timing>;
  memoryMb: number;
}

/** Something of which a broker may have many. */
export interface Dimension {
  /** A plural. */
  name: string;
  usualCount: number;
  settings?: Settings;
  /** Gives the function that raises the count, and measures there. */
  start(broker: BrokerProcess, scale: number): Promise<(count: number) => Promise<Reading>>;
}
