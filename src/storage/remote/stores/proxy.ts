import type { Agent, ClientRequest } from 'node:http';
import https from 'node:https';
import { loadPackage } from '../../../platform/lazy.ts';
import { StoreRejection } from '../../../platform/stores/object-store.ts';

interface Target {
  readonly host: string;
  readonly port: number;
}

/** The agent's `connect` may pass a request on by returning another agent. */
type TunnelAgent = new (
  proxy: URL,
  options: { keepAlive: boolean },
) => Agent & { connect(request: ClientRequest, target: Target): Promise<unknown> };

/**
 * Tunnels through HTTPS_PROXY, except to the hosts of NO_PROXY. Returns undefined if there is no proxy. Only TLS is
 * tunnelled, so a proxy never sees a record.
 */
export function proxyAgent(): Agent | undefined {
  const address = process.env.https_proxy || process.env.HTTPS_PROXY;
  if (!address) return undefined;
  const proxy = URL.parse(address.includes('://') ? address : `http://${address}`);
  // The message does not repeat the address, since it may hold a password.
  if (!proxy || !/^https?:$/.test(proxy.protocol))
    throw new StoreRejection('HTTPS_PROXY must be like http://host:port', false);
  const { HttpsProxyAgent } = loadPackage<{ HttpsProxyAgent: TunnelAgent }>('https-proxy-agent');
  const { getProxyForUrl } = loadPackage<{ getProxyForUrl(url: string): string }>('proxy-from-env');
  const direct = new https.Agent({ keepAlive: true });

  class SelectiveAgent extends HttpsProxyAgent {
    override async connect(request: ClientRequest, target: Target): Promise<unknown> {
      const host = target.host.includes(':') ? `[${target.host}]` : target.host;
      return getProxyForUrl(`https://${host}:${target.port}`) ? super.connect(request, target) : direct;
    }

    override destroy(): void {
      super.destroy();
      direct.destroy();
    }
  }
  return new SelectiveAgent(proxy, { keepAlive: true });
}
