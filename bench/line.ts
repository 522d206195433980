import type { BrokerOptions, BrokerProcess } from '../test/support/broker-process.ts';
import type { Settings } from '../test/support/broker-requests.ts';
import type { Server } from './load/server.ts';

/** One row of the table. More is better if the unit ends in `/s`, and less otherwise. */
export interface Figure {
  title: string;
  unit: string;
  value: number;
}

/** `scale` multiplies every size and duration: it is 1 in a full run. */
export interface Measurement<S> {
  /** Once on each warmed server, before the warming. Lines that have the same function share one call. */
  prepare?(server: S, scale: number): Promise<unknown>;
  /** Throws unless the server really did the work. */
  measure(server: S, scale: number): Promise<Figure[]>;
}

export interface Line extends Measurement<BrokerProcess> {
  name: string;
  /** The same on the bare server, which takes its turn with the warmed brokers. */
  limit?: Measurement<Server>;
  /** Klamm's turn goes to a second warmed one, with KLAMM_PORTABLE=1. */
  isPortable?: boolean;
  /** If set, each run gets a new broker with these configs. Other lines share their group's warmed one. */
  ownBroker?(scale: number): Settings;
  /** For a line that is too slow for the usual number. `--runs` overrides it. */
  runs?: number;
  /** For a line that means nothing on the other broker. */
  only?: BrokerProcess['kind'];
}

export interface Group {
  name: string;
  lines: Line[];
  /** Of the warmed brokers. */
  settings?: Settings;
  /** The warmed Klamm syncs, as it does by default. In other groups it has write caching. */
  isDurable?: boolean;
  /** What differs between them, such as a port. */
  brokerOptions?(): Promise<BrokerOptions>;
  /** How long its lines run before they count, if the usual time leaves Kafka still speeding up. */
  warmUpSeconds?: number;
  prepare?(broker: BrokerProcess, scale: number): Promise<void>;
  finish?(): Promise<void>;
}
