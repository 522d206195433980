import type { BrokerProcess } from '../test/support/broker-process.ts';
import type { Settings } from '../test/support/broker-requests.ts';

/** One row of the table. More is better if the unit ends in `/s`, and less otherwise. */
export interface Figure {
  title: string;
  unit: string;
  value: number;
}

/**
 * One measurement, which throws unless the broker really did the work. `scale` multiplies every size and duration:
 * it is 1 in a full run.
 */
export interface Line {
  name: string;
  measure(broker: BrokerProcess, scale: number): Promise<Figure[]>;
  /** If set, each run gets a new broker with these settings. Other lines share their group's warmed one. */
  ownBroker?(scale: number): Settings;
  /** For a line that is too slow for the usual number. `--runs` overrides it. */
  runs?: number;
  /** For a line with its own broker that means nothing on the other. */
  only?: BrokerProcess['kind'];
}

export interface Group {
  name: string;
  lines: Line[];
  /** Of the warmed broker. */
  settings?: Settings;
  /** How long its lines run before they count, if the usual time leaves Kafka still speeding up. */
  warmUpSeconds?: number;
  prepare?(broker: BrokerProcess, scale: number): Promise<void>;
  finish?(): Promise<void>;
}
