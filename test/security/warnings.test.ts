import { expect, test } from 'vitest';
import type { BrokerContext } from '../../src/broker/context.ts';
import { accessWarnings, listenerWarnings } from '../../src/broker/security.ts';
import { loadSettings } from '../../src/config/load.ts';
import { resolveBrokerConfig } from '../../src/config/resolve.ts';
import { MetadataImage } from '../../src/metadata/image.ts';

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
  [['super.users=User:a'], [/every client may do everything/]],
  [['sasl.jaas.config=Plain required user_a="b";'], [/go in listener.name.NAME.plain.sasl.jaas.config/]],
  [[AUTHORIZER], [/Nobody may do anything/]],
  [[AUTHORIZER, 'super.users=User:a'], []],
  [['listeners=SSL://a:1', 'listener.name.SSL.ssl.client.auth=required'], [/lower case: listener.name.ssl.ssl.client/]],
  [
    ['listeners=SASL_SSL://a:1,SSL://a:2', 'ssl.client.auth=required'],
    [/does not apply to SASL_SSL.* listener.name.sasl_ssl.ssl.client.auth/, /Nobody can log in/],
  ],
])('%j is warned of once, or not at all', (overrides, expected) => {
  const { settings, warnings } = loadSettings({ overrides, env: {} });
  const config = resolveBrokerConfig({ broker: new Map(), cluster: new Map(), file: settings });
  const broker = { config, controller: { image: new MetadataImage() } } as BrokerContext;
  const all = [
    ...warnings,
    ...config.listeners.flatMap((listener) => listenerWarnings(listener, broker)),
    ...accessWarnings(broker),
  ];
  expect(all).toEqual(expected.map((pattern) => expect.stringMatching(pattern)));
});
