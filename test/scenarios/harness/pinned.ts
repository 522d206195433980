// Kafka's transcripts, one file for each group of scenarios. Only the interop suite writes them:
// `npm run test:interop -- scenarios --update`.
import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

export const pinnedPath = (group: string) => fileURLToPath(new URL(`../answers/${group}.txt`, import.meta.url));

export function formatTranscripts(transcripts: [name: string, lines: string[]][]): string {
  return transcripts.map(([name, lines]) => `# ${name}\n${lines.join('\n')}\n`).join('\n');
}

export function readPinned(group: string, name: string): string[] | undefined {
  const sections = readFileSync(pinnedPath(group), 'utf8').trimEnd().split('\n\n');
  return sections
    .map((section) => section.split('\n'))
    .find(([heading]) => heading === `# ${name}`)
    ?.slice(1);
}
