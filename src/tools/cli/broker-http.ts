import { isLoopback } from '../../config/hosts.ts';
import { KlammError } from '../../platform/errors.ts';
import { clientTlsOf, credentialsOf } from '../../security/client-security.ts';
import { propertiesOf, withCluster } from './connect.ts';
import type { ConnectFlags } from './definitions/shared.ts';
import { findByClient } from './find-http.ts';
import type { HttpTarget } from './http-client.ts';

/** The HTTP side of the broker that --bootstrap-server names, with the same user and the same stores. */
export function findBrokerHttp(flags: ConnectFlags): Promise<HttpTarget> {
  const properties = propertiesOf(flags);
  const given = { get: (name: string) => properties.text(name) };
  const [credentials, tls] = [credentialsOf(given), clientTlsOf(given)];
  return withCluster(properties, async (cluster) => {
    const { usesTls, ...target } = await cluster.onAny((connection) =>
      findByClient({ send: (api, _version, body) => connection.call(api, body) }, connection.address.host),
    );
    const { security } = cluster.settings;
    const isPasswordGuarded = security.tls !== undefined || (security.login?.mechanism ?? 'PLAIN') !== 'PLAIN';
    if (credentials && isPasswordGuarded && !usesTls && !isLoopback(target.host)) {
      const advice = "Set klamm.http.tls.enable=true on the broker, or run this on the broker's machine.";
      throw new KlammError('KLAMM_INSECURE', `This would send the password in the clear, over HTTP. ${advice}`);
    }
    return { ...target, credentials, tls: usesTls ? tls : undefined };
  });
}
