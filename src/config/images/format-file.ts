// A start formats its directories itself. So the tools that a container runs before it, such as `kafka-storage format`,
// only leave it this file. It has the cluster id on its first line, and `klamm.first.users` on its second.
import { type FirstCredential, firstUsersText, parseFirstUsers } from '../first-users.ts';
import { type Container, readMounted } from './container.ts';

export const FORMAT_FILE = '/var/lib/klamm/format';

export interface Formatting {
  readonly clusterId: string;
  readonly credentials: readonly FirstCredential[];
}

export function readFormatting(container: Container): Formatting {
  const path = container.findFile(FORMAT_FILE);
  const [clusterId = '', users = '{}'] = path ? readMounted(path).toString().split('\n') : [];
  return { clusterId, credentials: parseFirstUsers(users) };
}

export function formattingText({ clusterId, credentials }: Formatting): string {
  return `${clusterId}\n${firstUsersText(credentials)}\n`;
}
