import { lazy, loadPackage } from '../platform/lazy.ts';
import { isKlammConfig } from './definition.ts';
import { BROKER_CONFIGS, brokerDefinitionOf } from './definitions/broker.ts';
import { TOPIC_CONFIGS } from './definitions/topic.ts';

/** Kafka hands configs under these prefixes to a listener or a plugin. */
const KAFKA_PREFIX = /^(listener\.name|config\.providers|rsm\.config|rlmm\.config|zookeeper)\./;
const REPLACED_BY_LISTENERS = /^(advertised\.)?(port|host\.name)$/;
const MAX_NAME_LENGTH = 100;
/** A name with more than this share of its characters changed is another name, and not a typo. */
const MAX_SLIP_RATIO = 0.35;

/** Listeners are named in capitals everywhere but in a config's name. */
function hasListenerInCapitals(key: string): boolean {
  return /^listener\.name\..*[A-Z]/.test(key) && brokerDefinitionOf(key.toLowerCase()) !== undefined;
}

/** Whether the key is a config of Kafka's broker that has no meaning in Klamm. */
export function isKafkaOnly(key: string): boolean {
  if (BROKER_CONFIGS.has(key) || hasListenerInCapitals(key)) return false;
  return kafkaOnlyNames().has(key) || KAFKA_PREFIX.test(key);
}

/** Returns the broker config for which the key is most likely a typo. */
export function nearestBrokerConfig(key: string): string | undefined {
  // Other images and frameworks put these prefixes before Kafka's names.
  const plain = key
    .toLowerCase()
    .replace(/[_-]/g, '.')
    .replace(/^(kafka\.)?(cfg\.)?/, '');
  const nearest = nearestName(plain, [...BROKER_CONFIGS.keys(), ...kafkaOnlyNames(), ...TOPIC_CONFIGS.keys()]);
  if (nearest === undefined) return undefined;
  const topicConfig = TOPIC_CONFIGS.get(nearest);
  return topicConfig ? topicConfig.synonyms[0] : nearest;
}

/** Explains a key that is not a broker config, and what to use instead. `spell` writes a name as its source would. */
export function explainUnknown(key: string, spell: (name: string) => string = String): string {
  if (hasListenerInCapitals(key)) return `${key} has no effect. Write it in lower case: ${spell(key.toLowerCase())}.`;
  const topicConfig = TOPIC_CONFIGS.get(key);
  if (topicConfig) {
    const [synonym] = topicConfig.synonyms;
    const advice = synonym === undefined ? 'Set it on the topic.' : `For every topic, set ${spell(synonym)}.`;
    return `${key} is a topic config, and has no effect on a broker. ${advice}`;
  }
  if (REPLACED_BY_LISTENERS.test(key))
    return `${key} is no longer a config, and has no effect. Use ${spell(key.startsWith('advertised') ? 'advertised.listeners' : 'listeners')}.`;
  const nearest = key.startsWith('klamm.') ? undefined : nearestBrokerConfig(key);
  if (nearest !== undefined) return `${key} is not a config, and has no effect. Did you mean ${spell(nearest)}?`;
  // A stray line may be part of a key or a password, so only what is shaped like a name is repeated.
  const shown = key.length <= MAX_NAME_LENGTH && /^[a-z][a-z\d_-]*(\.[a-z\d_-]+)+$/.test(key) ? key : 'This';
  return `${shown} is not a config, and has no effect.`;
}

/** Returns the one of `names` for which the word is most likely a typo. */
export function nearestName(word: string, names: readonly string[]): string | undefined {
  if (word.length > MAX_NAME_LENGTH) return undefined;
  const { closest, distance } = loadPackage<typeof import('fastest-levenshtein')>('fastest-levenshtein');
  const nearest = closest(word, names);
  return distance(word, nearest) > word.length * MAX_SLIP_RATIO ? undefined : nearest;
}

const UNIT_OF_ENDING = new Map(
  Object.entries({ second: 's', sec: 's', minute: 'm', min: 'm', hour: 'h', day: 'd', week: 'w', mb: 'MB', gb: 'GB' }),
);

/** Gives the topic config that was most likely meant, with the value too if the name's own unit must go into it. */
function meantTopicConfig(key: string, value = ''): string | undefined {
  const words = key
    .replace(/(?<=[a-z])(?=[A-Z])/g, '.')
    .toLowerCase()
    .split(/[._-]/);
  const unit = UNIT_OF_ENDING.get(words.at(-1)?.replace(/s$/, '') ?? '');
  const plain = (unit ? words.with(-1, unit.endsWith('B') ? 'bytes' : 'ms') : words).join('.');
  const owners = new Map<string, string>();
  for (const { name, synonyms } of TOPIC_CONFIGS.values())
    for (const each of [...synonyms, name]) owners.set(each, name);
  const meant = owners.get(nearestName(plain, [...owners.keys()]) ?? '');
  // Whoever corrected only the name of `retention.hours=24` would keep records for 24 ms.
  if (meant && unit && /^\d+(\.\d+)?$/.test(value.trim())) return `${meant}=${value.trim()}${unit}`;
  return meant?.endsWith('.ms') && words.at(-1) !== 'ms' ? `${meant}, in milliseconds or like 7d` : meant;
}

/**
 * Adds the nearest name to a message that rejects one of `configs` as unknown. The broker's own message stays Kafka's,
 * and only the broker knows its names, so the hint is added afterwards.
 */
export function withNearestName(
  message: string,
  configs: Iterable<readonly [string, string | null | undefined]>,
): string {
  const key = /Unknown topic config name: (\S+?)\.?(?:\s|$)/.exec(message)?.[1];
  if (key === undefined) return message;
  const sentence = message.replace(/\.?$/, '.');
  if (TOPIC_CONFIGS.has(key))
    return `${sentence} ${isKlammConfig(key) ? 'Only Klamm has' : 'A later broker has'} that config.`;
  const meant = meantTopicConfig(key, new Map(configs).get(key) ?? undefined);
  return meant ? `${sentence} Did you mean ${meant}?` : message;
}

const NAMES = `
  add.partitions.to.txn.retry.backoff.max.ms add.partitions.to.txn.retry.backoff.ms alter.config.policy.class.name
  alter.log.dirs.replication.quota.window.num alter.log.dirs.replication.quota.window.size.seconds
  background.threads
  client.quota.callback.class
  controller.performance.always.log.threshold.ms controller.performance.sample.period.ms
  controller.quorum.append.linger.ms controller.quorum.auto.join.enable controller.quorum.bootstrap.servers
  controller.quorum.election.backoff.max.ms controller.quorum.election.timeout.ms controller.quorum.fetch.max.bytes
  controller.quorum.fetch.snapshot.max.bytes controller.quorum.fetch.timeout.ms controller.quorum.request.timeout.ms
  controller.quorum.retry.backoff.ms controller.quorum.voters
  controller.socket.timeout.ms create.topic.policy.class.name
  delegation.token.expiry.check.interval.ms delegation.token.expiry.time.ms delegation.token.max.lifetime.ms
  delegation.token.secret.key delete.records.purgatory.purge.interval.requests early.start.listeners
  fetch.purgatory.purge.interval.requests follower.fetch.last.tiered.offset.enable
  group.consumer.regex.refresh.interval.ms group.coordinator.append.linger.ms
  group.coordinator.background.threads group.coordinator.cached.buffer.max.bytes group.coordinator.rebalance.protocols
  group.coordinator.threads group.share.initialize.retry.interval.ms group.share.persister.class.name
  group.streams.assignment.interval.ms group.streams.heartbeat.interval.ms group.streams.initial.rebalance.delay.ms
  group.streams.max.assignment.interval.ms group.streams.max.heartbeat.interval.ms group.streams.max.session.timeout.ms
  group.streams.max.size group.streams.max.standby.replicas group.streams.min.assignment.interval.ms
  group.streams.min.heartbeat.interval.ms group.streams.min.session.timeout.ms group.streams.num.standby.replicas
  group.streams.session.timeout.ms
  internal.metadata.delete.delay.millis internal.metadata.log.segment.bytes internal.metadata.max.batch.size.in.bytes
  kafka.metrics.polling.interval.secs kafka.metrics.reporters
  log.dir.failure.timeout.ms max.connection.creation.rate
  metadata.log.max.snapshot.interval.ms metadata.log.segment.bytes metadata.log.segment.ms
  metadata.max.idle.interval.ms metadata.max.retention.bytes metadata.max.retention.ms metric.reporters
  metrics.num.samples metrics.recording.level metrics.sample.window.ms num.io.threads
  num.replica.alter.log.dirs.threads num.replica.fetchers offsets.commit.timeout.ms offsets.load.buffer.size
  principal.builder.class process.roles producer.purgatory.purge.interval.requests
  queued.max.requests remote.log.index.file.cache.total.size.bytes remote.log.index.file.cache.ttl.ms
  remote.log.manager.copy.quota.window.num remote.log.manager.copy.quota.window.size.seconds
  remote.log.manager.expiration.thread.pool.size remote.log.manager.fetch.quota.window.num
  remote.log.manager.fetch.quota.window.size.seconds remote.log.manager.follower.thread.pool.size
  remote.log.manager.task.retry.jitter remote.log.manager.thread.pool.size
  remote.log.metadata.custom.metadata.max.bytes remote.log.metadata.manager.class.name
  remote.log.metadata.manager.class.path remote.log.metadata.manager.impl.prefix
  remote.log.metadata.manager.listener.name remote.log.reader.max.pending.tasks remote.log.reader.threads
  remote.log.storage.manager.class.name remote.log.storage.manager.class.path remote.log.storage.manager.impl.prefix
  replica.socket.receive.buffer.bytes replication.quota.window.num
  replication.quota.window.size.seconds request.timeout.ms sasl.client.callback.handler.class sasl.kerberos.kinit.cmd
  sasl.kerberos.min.time.before.relogin sasl.kerberos.principal.to.local.rules sasl.kerberos.service.name
  sasl.kerberos.ticket.renew.jitter sasl.kerberos.ticket.renew.window.factor sasl.login.callback.handler.class
  sasl.login.class sasl.login.connect.timeout.ms sasl.login.read.timeout.ms sasl.login.refresh.buffer.seconds
  sasl.login.refresh.min.period.seconds sasl.login.refresh.window.factor sasl.login.refresh.window.jitter
  sasl.login.retry.backoff.max.ms sasl.login.retry.backoff.ms sasl.mechanism.controller.protocol
  sasl.oauthbearer.assertion.algorithm sasl.oauthbearer.assertion.claim.aud
  sasl.oauthbearer.assertion.claim.exp.seconds sasl.oauthbearer.assertion.claim.iss
  sasl.oauthbearer.assertion.claim.jti.include sasl.oauthbearer.assertion.claim.nbf.seconds
  sasl.oauthbearer.assertion.claim.sub sasl.oauthbearer.assertion.file sasl.oauthbearer.assertion.private.key.file
  sasl.oauthbearer.assertion.private.key.passphrase sasl.oauthbearer.assertion.template.file
  sasl.oauthbearer.jwt.retriever.class sasl.oauthbearer.jwt.validator.class
  security.providers server.max.startup.time.ms
  share.coordinator.append.linger.ms share.coordinator.cached.buffer.max.bytes
  share.coordinator.cold.partition.snapshot.interval.ms share.coordinator.load.buffer.size
  share.coordinator.threads share.coordinator.write.timeout.ms
  share.fetch.purgatory.purge.interval.requests socket.connection.setup.timeout.max.ms
  socket.connection.setup.timeout.ms socket.listen.backlog.size ssl.allow.dn.changes ssl.allow.san.changes
  ssl.engine.factory.class ssl.keymanager.algorithm ssl.protocol ssl.provider
  ssl.secure.random.implementation ssl.trustmanager.algorithm telemetry.max.bytes
  transaction.partition.verification.enable transaction.state.log.load.buffer.size
  transaction.two.phase.commit.enable unclean.leader.election.interval.ms
  group.consumer.assignor.offload.enable group.share.assignor.offload.enable group.share.dlq.manager.class.name
  group.streams.acceptable.recovery.lag group.streams.assignor.offload.enable group.streams.assignors
  group.streams.max.warmup.replicas group.streams.min.task.offset.interval.ms group.streams.num.warmup.replicas
  group.streams.rack.aware.assignment.tags group.streams.task.offset.interval.ms
  group.streams.topology.description.plugin.class
  unstable.api.versions.enable unstable.feature.versions.enable
`;

/** Klamm does not act on these broker configs of Kafka 4.4. A name leaves this list when it gets a definition. */
export const kafkaOnlyNames = lazy((): ReadonlySet<string> => new Set(NAMES.trim().split(/\s+/)));
