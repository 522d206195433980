// The images of Apache and Confluent share their rules, since the one's start scripts grew out of the other's.
import { splitList } from '../definition.ts';
import type { Translation } from './translation.ts';

const SECRETS = '/etc/kafka/secrets';
/** Each of these variables names a file among the secrets. */
const STORE_FILES = {
  KAFKA_SSL_KEYSTORE_FILENAME: 'ssl.keystore.location',
  KAFKA_SSL_TRUSTSTORE_FILENAME: 'ssl.truststore.location',
};
const PASSWORD_FILES = {
  KAFKA_SSL_KEYSTORE_CREDENTIALS: 'ssl.keystore.password',
  KAFKA_SSL_KEY_CREDENTIALS: 'ssl.key.password',
  KAFKA_SSL_TRUSTSTORE_CREDENTIALS: 'ssl.truststore.password',
};
/** These parts of Confluent's images serve no Kafka client, and guard nothing that Klamm serves. */
const CONFLUENT_PARTS =
  /^(rest|kafka\.rest|confluent\.(balancer|license|support|telemetry|metrics|reporters|monitoring|http\.server|cluster\.link|consumer\.lag|schema\.registry|command\.topic|security\.event\.logger\.exporter\.kafka\.topic))(\.|$)/;

export function isApacheScriptVariable(name: string): boolean {
  return name in STORE_FILES || name in PASSWORD_FILES || name === 'KAFKA_DATA_DIRS';
}

export function readSecrets(translation: Translation): void {
  const { env, container } = translation;
  const variables = Object.entries({ ...STORE_FILES, ...PASSWORD_FILES }).filter(([name]) => env[name]);
  // The scripts read these only for a listener whose name ends in SSL. Otherwise a config that is given directly wins.
  const outranks = /SSL:\/\//.test(env.KAFKA_ADVERTISED_LISTENERS ?? '');
  const asksForCertificates = /required|requested/.test(env.KAFKA_SSL_CLIENT_AUTH ?? '');
  for (const [name, key] of variables) {
    const isTrust = key.startsWith('ssl.truststore.');
    const isRead = outranks && (!isTrust || asksForCertificates);
    if (!isRead && translation.winner(key)) continue;
    if (!isRead && isTrust && !translation.checksCertificates()) continue;
    const path = container.path(`${SECRETS}/${env[name]}`);
    if (name in STORE_FILES) translation.force(key, path, name);
    // People put the password itself here, so the message does not repeat the value.
    else if (!container.findFile(`${SECRETS}/${env[name]}`)) {
      const direct = name.replace('CREDENTIALS', 'PASSWORD');
      translation.reject(name, `This must name a file in the image's ${SECRETS}. Mount it, or set ${direct}.`);
    } else translation.force(key, translation.read(path, name), name);
  }
}

/** Without `listeners`, each advertised listener is opened on every interface. */
export function deriveListeners(translation: Translation): void {
  const advertised = translation.winner('advertised.listeners');
  if (!advertised) return;
  const endpoints = splitList(advertised.value.trim()).map((each) => each.replace(/:\/\/.*:/, '://:'));
  translation.imply('listeners', endpoints.join(','), advertised.where);
}

export function dropConfluentParts(translation: Translation): void {
  const parts = new Set<string>();
  translation.assignments = translation.assignments.filter(({ key }) => {
    const part = CONFLUENT_PARTS.exec(key)?.[1];
    if (part) parts.add(`${part}.*`);
    return !part;
  });
  if (parts.size === 0) return;
  const names = [...parts].join(', ');
  translation.warnings.push(`Klamm has no REST proxy or other part of Confluent's, so these have no effect: ${names}.`);
}
