import { ConfigError } from '../../config/definition.ts';
import { nodeTls } from '../../platform/net/tls.ts';

/** Node has these suites, though some of its builds do not list them. */
const DHE_SUITE = /^DHE-RSA-(AES128-GCM-SHA256|AES256-GCM-SHA384|AES(128|256)-SHA(256)?|CHACHA20-POLY1305)$/;

/** Java uses IANA's names for cipher suites, whereas OpenSSL uses them only for TLS 1.3. */
function openSslName(name: string): string {
  const [, exchange, cipher] = /^TLS_(\w+)_WITH_(\w+)$/.exec(name) ?? [];
  if (exchange === undefined || cipher === undefined) return name;
  const short = cipher
    .replace(/^AES_/, 'AES')
    .replace('_CBC', '')
    .replace(/(POLY1305)_SHA256$/, '$1');
  return (exchange === 'RSA' ? short : `${exchange}_${short}`).replaceAll('_', '-');
}

/** Returns the versions of TLS that these suites allow, and the suites in OpenSSL's notation. */
export function withSuites(
  protocols: readonly string[],
  suites: readonly string[],
): { protocols: readonly string[]; ciphers?: string } {
  if (suites.length === 0) return { protocols };
  const reject = (fault: string): ConfigError => new ConfigError('ssl.cipher.suites', `ssl.cipher.suites ${fault}`);
  const known = new Set(nodeTls().getCiphers());
  const names = suites.map((suite) => {
    const name = openSslName(suite.toUpperCase());
    if (known.has(name.toLowerCase()) || DHE_SUITE.test(name)) return name;
    throw reject(`names ${suite}, which this Node does not have. Remove it.`);
  });
  const versions = new Set<string>(names.map((name) => (name.startsWith('TLS_') ? 'TLSv1.3' : 'TLSv1.2')));
  const left = [...versions].filter((version) => protocols.length === 0 || protocols.includes(version));
  if (left.length === 0) throw reject('has no suite for a version in ssl.enabled.protocols. Add one.');
  return { protocols: left, ciphers: names.join(':') };
}
