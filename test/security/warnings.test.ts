import { expect, test } from 'vitest';
import { resolveBrokerConfig } from '../../src/config/broker-config.ts';
import { loadConfigs } from '../../src/config/load.ts';
import { MetadataImage } from '../../src/metadata/image.ts';
import type { BrokerContext } from '../../src/server/context.ts';
import { accessWarnings, listenerWarnings } from '../../src/server/security.ts';

const AUTHORIZER = 'authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer';
const OWN_USER = 'listener.name.sasl_plaintext.plain.sasl.jaas.config=Plain required user_a="b";';

test.each<[string[], RegExp[]]>([
  [['listeners=PLAINTEXT://localhost:1,SSL://:2'], []],
  [['listeners=PLAINTEXT://:1'], [/PLAINTEXT is plaintext and not on loopback: anyone who reaches it/]],
  [
    ['listeners=SASL_PLAINTEXT://a:1', 'sasl.enabled.mechanisms=PLAIN', OWN_USER],
    [/can read its records and passwords/],
  ],
  [['listeners=SASL_SSL://a:1'], [/Nobody can log in .* klamm.first.user.name/]],
  [[AUTHORIZER], [/Nobody may do anything/]],
  [[AUTHORIZER, 'super.users=User:a'], []],
])('%j is warned of once, or not at all', (overrides, expected) => {
  const { settings, warnings } = loadConfigs({ overrides, env: {} });
  const config = resolveBrokerConfig({ broker: new Map(), cluster: new Map(), file: settings });
  const broker = { config, controller: { image: new MetadataImage() } } as BrokerContext;
  const all = [
    ...warnings,
    ...config.listeners.flatMap((listener) => listenerWarnings(listener, broker)),
    ...accessWarnings(broker),
  ];
  expect(all).toEqual(expected.map((pattern) => expect.stringMatching(pattern)));
});
