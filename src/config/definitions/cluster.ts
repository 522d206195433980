import { atLeast, between, type ConfigRow, LONG_MAX, oneOf, type Rule, toList } from '../definition.ts';

export const ENDPOINT = /^(?:(https?):\/\/)?((?:\[[\da-f.:]+\]|[\w.-]+):(\d{1,5}))\/?$/i;

// A rejection leaves the value out, since a URL may hold a password.
const ENDPOINTS: Rule = {
  allows: 'http://host:port or https://host:port',
  rejection(name, value) {
    const matches = toList(value).map((item) => ENDPOINT.exec(item));
    if (!matches.every((match) => match && Number(match[3]) <= 65_535)) {
      return `Each entry of ${name} must be http://host:port or https://host:port, such as http://localhost:2379.`;
    }
    const kinds = new Set(matches.map((match) => match?.[1]?.toLowerCase() === 'https'));
    return kinds.size > 1 ? `${name} mixes http and https. Use one of them.` : undefined;
  },
};

const PREFIX: Rule = {
  allows: 'letters, digits and / . _ -',
  rejection: (name, value) =>
    /^[\w./-]{1,200}$/.test(String(value))
      ? undefined
      : `${name} must be 1 to 200 letters, digits and / . _ -, such as /klamm/orders/.`,
};

// biome-ignore format: a table
export const CLUSTER_CONFIGS = [
  ['klamm.etcd.endpoints', 'list', '', ENDPOINTS, 'nowhere',
    'The members of etcd. With any, this broker is part of a cluster, whose metadata is there.'],
  ['klamm.etcd.prefix', 'string', '/klamm/', PREFIX, 'nowhere',
    "What the cluster's keys begin with. Clusters that share an etcd each need their own."],
  ['klamm.etcd.username', 'string', null, null, 'nowhere',
    'The user for an etcd that has authentication on. It must be able to read and write under the prefix.'],
  ['klamm.etcd.password', 'password', null, null, 'nowhere',
    'The password of klamm.etcd.username.'],
  ['klamm.etcd.ssl.ca.location', 'string', null, null, 'nowhere',
    "A PEM file with the authority of etcd's certificates, if it is not a public one."],
  ['klamm.etcd.ssl.certificate.location', 'string', null, null, 'nowhere',
    'A PEM file with the certificate that this broker shows to etcd.'],
  ['klamm.etcd.ssl.key.location', 'string', null, null, 'nowhere',
    "A PEM file with that certificate's key, unencrypted."],
  ['klamm.etcd.compaction.enable', 'boolean', 'true', null, 'nowhere',
    "Whether etcd's history is compacted after metadata snapshots. That affects all of its keys, so turn it off for a shared etcd that compacts itself."],
  ['broker.session.timeout.ms', 'int', '6000', between(1000, 3_600_000), 'nowhere',
    'A broker that has not reached etcd for this long is fenced. etcd rounds it up to whole seconds, and to its shortest lease.'],
  ['broker.heartbeat.interval.ms', 'int', '1000', atLeast(10), 'nowhere',
    'How often a broker renews its lease, which is at least four times in a session.'],
  ['initial.broker.registration.timeout.ms', 'int', '60000', atLeast(0), 'nowhere',
    'How long a starting broker waits for etcd before it gives up.'],
  ['controlled.shutdown.enable', 'boolean', 'true', null, 'nowhere',
    'Whether a stopping broker hands its partitions over before it closes its listeners.'],
  ['auto.leader.rebalance.enable', 'boolean', 'true', null, 'nowhere',
    'Whether partitions go back to their preferred leaders unasked.'],
  ['leader.imbalance.check.interval.seconds', 'long', '300', atLeast(1), 'nowhere',
    'How often partitions go back to their preferred leaders.'],
  ['offsets.topic.replication.factor', 'int', '3', between(1, 32_767), 'nowhere',
    'The replicas of __consumer_offsets in a cluster. Groups wait until it has so many brokers. A single node makes one.'],
  ['transaction.state.log.replication.factor', 'int', '3', between(1, 32_767), 'nowhere',
    'The replicas of __transaction_state in a cluster. Transactions wait until it has so many brokers.'],
  ['transaction.state.log.min.isr', 'int', '2', atLeast(1), 'nowhere',
    'The min.insync.replicas of __transaction_state in a cluster.'],
] as const satisfies readonly ConfigRow[];

const RACK_AWARE_SELECTOR = 'org.apache.kafka.common.replica.RackAwareReplicaSelector';

// biome-ignore format: a table
export const REPLICATION_CONFIGS = [
  ['inter.broker.listener.name', 'string', null, null, 'nowhere',
    "The listener on which a cluster's brokers reach each other. Unset, it is the one named after security.inter.broker.protocol, or the only one."],
  ['security.inter.broker.protocol', 'string', 'PLAINTEXT', oneOf('PLAINTEXT', 'SSL', 'SASL_PLAINTEXT', 'SASL_SSL'), 'nowhere',
    'Names the listener between brokers by its protocol. Set this or inter.broker.listener.name.'],
  ['sasl.mechanism.inter.broker.protocol', 'string', null, null, 'nowhere',
    "How a broker authenticates to another, with the username and password in listener.name.NAME.MECHANISM.sasl.jaas.config, or with a token. Unset, it is the listener's first mechanism."],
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
  ['replica.selector.class', 'string', null, oneOf(RACK_AWARE_SELECTOR), 'nowhere',
    "With Kafka's rack-aware selector, a consumer reads from an in-sync replica whose broker.rack is its client.rack."],
  ['replica.alter.log.dirs.io.max.bytes.per.second', 'long', LONG_MAX, atLeast(1), 'both',
    'Bytes a second copied for replicas that move between log directories.'],
  ['leader.replication.throttled.rate', 'long', LONG_MAX, atLeast(1), 'both',
    'Bytes a second sent to followers that are not in sync, for leader.replication.throttled.replicas.'],
  ['follower.replication.throttled.rate', 'long', LONG_MAX, atLeast(1), 'both',
    'Bytes a second fetched while not in sync, for follower.replication.throttled.replicas.'],
] as const satisfies readonly ConfigRow[];
