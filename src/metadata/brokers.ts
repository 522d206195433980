import type { Uuid } from '../platform/uuid.ts';
import type { RecordOf } from './records.ts';

export interface Endpoint {
  /** The listener's name. */
  readonly name: string;
  readonly host: string;
  readonly port: number;
  /** Kafka's code: PLAINTEXT 0, SSL 1, SASL_PLAINTEXT 2, SASL_SSL 3. */
  readonly securityProtocol: number;
}

/** A broker of a cluster. It stays registered while it is down. */
export interface BrokerImage {
  readonly id: number;
  /** The epoch is higher after each start of the broker's process. */
  readonly epoch: number;
  readonly incarnationId: Uuid;
  /** The advertised listeners. There are none while the broker loads its logs. */
  readonly endpoints: readonly Endpoint[];
  readonly rack: string | null;
  /** A fenced broker is down, starting or out of touch. It leads nothing, and clients are not told of it. */
  readonly fenced: boolean;
  readonly inControlledShutdown: boolean;
  /** All of the broker's log directories are cordoned, so it takes no new partitions. */
  readonly isCordoned: boolean;
  readonly logDirs: readonly Uuid[];
  /** The levels that the broker supports. */
  readonly features: Readonly<RecordOf<'RegisterBroker'>['features']>;
}

/** Whether the broker may lead, and join an ISR. */
export function isActive(broker: BrokerImage | undefined): boolean {
  return broker !== undefined && !broker.fenced && !broker.inControlledShutdown;
}

export function brokerOf(record: RecordOf<'RegisterBroker'>): BrokerImage {
  const { brokerId: id, brokerEpoch: epoch, incarnationId, endPoints: endpoints, rack, logDirs } = record;
  const { fenced, inControlledShutdown, features } = record;
  const isCordoned = record.cordonedLogDirs !== null;
  return { id, epoch, incarnationId, endpoints, rack, fenced, inControlledShutdown, isCordoned, logDirs, features };
}

/** Every change to a broker is stored as its whole registration. */
export function brokerRecord(broker: BrokerImage): RecordOf<'RegisterBroker'> {
  return {
    type: 'RegisterBroker',
    brokerId: broker.id,
    isMigratingZkBroker: false,
    incarnationId: broker.incarnationId,
    brokerEpoch: broker.epoch,
    endPoints: [...broker.endpoints],
    features: [...broker.features],
    rack: broker.rack,
    fenced: broker.fenced,
    inControlledShutdown: broker.inControlledShutdown,
    logDirs: [...broker.logDirs],
    cordonedLogDirs: broker.isCordoned ? [...broker.logDirs] : null,
  };
}
