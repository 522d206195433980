import type { HttpTarget } from '../http/client.ts';
import { findByClient } from '../http/find.ts';
import { propertiesOf, withCluster } from './connect.ts';
import type { ConnectFlags } from './definitions/shared.ts';

/** The HTTP side of the broker that --bootstrap-server names. */
export function findBrokerHttp(flags: ConnectFlags): Promise<HttpTarget> {
  return withCluster(propertiesOf(flags), (cluster) =>
    cluster.onAny((connection) =>
      findByClient({ send: (api, _version, body) => connection.call(api, body) }, connection.address.host),
    ),
  );
}
