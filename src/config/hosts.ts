/** Commands look for a broker here unless they are given another address. */
export const DEFAULT_SERVER = 'localhost:9092';
export const MAX_PORT = 65_535;

export function isLoopback(host: string): boolean {
  return /^(localhost|::1|(::ffff:)?127(\.\d+){3})$/i.test(host);
}

export function isWildcard(host: string): boolean {
  return /^(0\.0\.0\.0|[0:]*)$/.test(host);
}

/** Formats `host:port`, with an IPv6 host in brackets. */
export function addressText({ host, port }: { readonly host: string; readonly port: number }): string {
  return `${host.includes(':') ? `[${host}]` : host}:${port}`;
}
