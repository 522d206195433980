import { messageOf } from '../../platform/errors.ts';
import { ConfigError } from '../definition.ts';
import type { FirstCredential } from '../first-users.ts';
import { clientEndpoints, protocolsByName } from '../listeners.ts';
import { type ConfigLayers, staticLayers } from '../precedence.ts';
import type { Assignment, ConfigSources } from '../sources.ts';
import { type Container, readMounted } from './container.ts';

/** The configs on their way from another image's variables, and what is to be said about them. */
export class Translation {
  readonly container: Container;
  readonly env: Record<string, string | undefined>;
  readonly warnings: string[] = [];
  readonly errors: ConfigError[] = [];
  /** The SCRAM users that the other image would create. */
  readonly credentials: FirstCredential[] = [];
  /** These run from the lowest precedence up. */
  assignments: Assignment[] = [];

  constructor(container: Container, env: ConfigSources['env']) {
    this.container = container;
    this.env = { ...env };
  }

  /** The user's assignment that is in force. The defaults of Klamm's image do not count. */
  winner(key: string): Assignment | undefined {
    return this.assignments.findLast((each) => each.key === key && each.source !== 'image');
  }

  given(key: string): string {
    return this.winner(key)?.value.trim() ?? '';
  }

  get layers(): ConfigLayers {
    return staticLayers(new Map(this.assignments.map(({ key, value }) => [key, value.trim()])));
  }

  /** Throws a ConfigError if the listeners are malformed. */
  listeners(): { name: string; protocol: string }[] {
    const { layers } = this;
    const protocols = protocolsByName(layers);
    return clientEndpoints('listeners', layers).map(({ name }) => ({ name, protocol: protocols.get(name) ?? '' }));
  }

  /** Only clients' certificates, and those of a cluster's other brokers, are checked against a trust store. */
  checksCertificates(): boolean {
    const asks = this.assignments.some(({ key, value }) => key.endsWith('ssl.client.auth') && /req/i.test(value));
    return asks || this.given('klamm.etcd.endpoints') !== '';
  }

  /** Sets a config unless the user has. `where` names what it comes from. */
  imply(key: string, value: string | undefined, where: string): void {
    if (value !== undefined && !this.winner(key)) this.assignments.push({ key, value, source: 'variable', where });
  }

  /** Sets a config over the file and the other variables, as a start script does. */
  force(key: string, value: string | undefined, where: string): void {
    if (value === undefined) return;
    const at = this.assignments.findLastIndex(({ source }) => source !== 'override' && source !== 'config');
    this.assignments.splice(at + 1, 0, { key, value, source: 'variable', where });
  }

  reject(where: string, message: string): void {
    this.errors.push(new ConfigError(where, `${where}: ${message}`));
  }

  /** Reads a file as a shell does, without its last line breaks. `where` names it if it cannot be read. */
  read(path: string, where: string): string | undefined {
    try {
      return readMounted(path)
        .toString()
        .replace(/^\ufeff|[\r\n]+$/g, '');
    } catch (error) {
      return void this.reject(where, messageOf(error));
    }
  }
}
