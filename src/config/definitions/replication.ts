import { type ConfigRow, LONG_MAX } from '../definition.ts';
import { atLeast, oneOf } from '../rules.ts';

// biome-ignore format: a table
export const REPLICATION_CONFIGS = [
  ['inter.broker.listener.name', 'string', null, null, 'nowhere',
    "The listener on which a cluster's brokers reach each other. Unset, it is the one named after security.inter.broker.protocol, or the only one."],
  ['security.inter.broker.protocol', 'string', 'PLAINTEXT', oneOf('PLAINTEXT', 'SSL', 'SASL_PLAINTEXT', 'SASL_SSL'), 'nowhere',
    'Names the listener between brokers by its protocol. Set this or inter.broker.listener.name.'],
  ['sasl.mechanism.inter.broker.protocol', 'string', null, null, 'nowhere',
    "How a broker logs in to another, with the username and password in listener.name.NAME.MECHANISM.sasl.jaas.config. Unset, it is the listener's first mechanism."],
  ['ssl.endpoint.identification.algorithm', 'string', 'https', null, 'nowhere',
    "Empty if another broker's certificate need not name its host."],
  ['replica.lag.time.max.ms', 'long', '30000', atLeast(1), 'nowhere',
    'A follower that has not caught up for this long leaves the in-sync replicas.'],
  ['replica.fetch.wait.max.ms', 'int', '500', atLeast(0), 'nowhere',
    "How long a follower's fetch waits for records."],
  ['replica.fetch.min.bytes', 'int', '1', atLeast(0), 'nowhere',
    "How many bytes a follower's fetch waits for."],
  ['replica.fetch.max.bytes', 'int', '1048576', atLeast(0), 'nowhere',
    'How much of one partition a follower fetches at a time. A larger batch still comes.'],
  ['replica.fetch.response.max.bytes', 'int', '10485760', atLeast(0), 'nowhere',
    'How much a follower fetches from one leader at a time. A larger batch still comes.'],
  ['replica.fetch.backoff.ms', 'int', '1000', atLeast(0), 'nowhere',
    'The longest pause after a failed fetch. The first pauses are shorter.'],
  ['replica.socket.timeout.ms', 'int', '30000', atLeast(1), 'nowhere',
    'How long a broker waits for a response from another before it connects anew.'],
  ['leader.replication.throttled.rate', 'long', LONG_MAX, atLeast(1), 'both',
    'Bytes a second sent to followers that are not in sync, for leader.replication.throttled.replicas.'],
  ['follower.replication.throttled.rate', 'long', LONG_MAX, atLeast(1), 'both',
    'Bytes a second fetched while not in sync, for follower.replication.throttled.replicas.'],
] as const satisfies readonly ConfigRow[];
