// Kafka's checkpoint files are text: a line with the version, 0; a line with the count; then one line for each
// entry, its fields parted by spaces. An empty file is valid. They are replaced by a rename, so a crash leaves
// the old one or the new.

export function formatCheckpoint(rows: readonly (readonly (string | number)[])[]): string {
  return `0\n${rows.length}\n${rows.map((row) => `${row.join(' ')}\n`).join('')}`;
}

/** The groups that `rowPattern` captures in each row, or undefined if the file is damaged. */
export function parseCheckpoint(bytes: Buffer, rowPattern: RegExp): string[][] | undefined {
  if (bytes.length === 0) return [];
  const trimmed = bytes
    .toString()
    .split(/[\r\n]/)
    .map((line) => line.trim());
  const [version, count, ...lines] = trimmed.filter((line) => line !== '');
  if (version !== '0' || count !== String(lines.length)) return undefined;
  const rows = lines.map((line) => rowPattern.exec(line)?.slice(1));
  return rows.every((row) => row !== undefined) ? rows : undefined;
}
