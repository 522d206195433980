export function isLoopback(host: string): boolean {
  return /^(localhost|::1|(::ffff:)?127(\.\d+){3})$/i.test(host);
}

export function isWildcard(host: string): boolean {
  return /^(0\.0\.0\.0|[0:]*)$/.test(host);
}
