import type { Settings } from '../../test/support/broker-requests.ts';
import type { Process } from '../usage.ts';

/** Where a load connects, on loopback. */
export interface Listener {
  readonly port: number;
  /** For TLS: the certificate to trust, in PEM. */
  readonly authority?: string;
}

/** What the loads need of a broker. The bare server has it too. */
export interface Server extends Process, Listener {
  readonly directory: string;
  createTopic(topic: string, settings: Settings, partitions: number): Promise<unknown>;
  deleteTopic(topic: string): Promise<void>;
  newProducerId(): Promise<number>;
  endOffset(topic: string, partition: number): Promise<number>;
  fetch(topic: string, offset: number, options: { partition: number }): Promise<{ records: Buffer | null }>;
}
