import { BlockList, isIP, SocketAddress } from 'node:net';

const MAPPED_IPV4 = new BlockList();
MAPPED_IPV4.addSubnet('::ffff:0:0', 96, 'ipv6');

const familyOf = (address: string): 'ipv4' | 'ipv6' => (address.includes(':') ? 'ipv6' : 'ipv4');
const withoutZone = (address: string): string => address.replace(/%[^/]*/, '');

/** Spells an IP address as `addressOf` does, without its zone. Undefined for other text. */
export function canonicalAddress(text: string): string | undefined {
  const address = withoutZone(text.replace(/^\[(.*)\]$/, '$1'));
  if (!isIP(address)) return undefined;
  return new SocketAddress({ address, family: familyOf(address) }).address.replace(/^::ffff:(?=.*\.)/, '');
}

/**
 * A test for the addresses that the text stands for: one, in any spelling, or a CIDR range. Undefined for other text.
 */
export function addressRange(text: string): ((address: string) => boolean) | undefined {
  const [, written = '', prefix] = /^\[?([^/\]]+)\]?(?:\/(\d{1,3}))?$/.exec(withoutZone(text)) ?? [];
  const family = familyOf(written);
  // Kafka reads the numbers of a range as decimal ones, whatever zeros they begin with.
  const base = family === 'ipv4' && prefix ? written.replace(/\b0+(?=\d)/g, '') : written;
  const maxBits = family === 'ipv4' ? 32 : 128;
  const bits = Number(prefix ?? maxBits);
  if (!isIP(base) || bits > maxBits) return undefined;
  const list = new BlockList();
  list.addSubnet(base, bits, family);
  // Node finds IPv4 addresses within a range such as ::/0 too, which its author does not mean.
  const takesIpv4 = family === 'ipv4' || (bits >= 96 && MAPPED_IPV4.check(base, family));
  return (address) =>
    (takesIpv4 || familyOf(address) === 'ipv6') && list.check(withoutZone(address), familyOf(address));
}
