import { plainValue } from '../../config/typed-values.ts';
import { formatBytes } from '../../config/units.ts';
import { createMachine } from '../../node/machine.ts';
import { descriptorLimit, realPath } from '../../platform/disk/node-disk.ts';
import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import { quoted } from '../../reports/sentences.ts';
import { type ImportReport, previewImport, runImport } from '../import/import.ts';
import type { ConfigChoice } from '../import/types.ts';
import { splitPair } from './flags.ts';
import { type Column, formatTable, numeric, printJson, printLines, REMARKS, showProgress } from './output.ts';
import { paragraphs } from './reports/prose.ts';

interface ImportFlags {
  to: string;
  nodeId: number;
  topic?: string[];
  config?: string[];
  dryRun?: boolean;
  json?: boolean;
}

const COLUMNS: readonly Column<ImportReport['topics'][number]>[] = [
  { title: 'TOPIC', cell: ({ name }) => name },
  numeric('PARTITIONS', ({ partitionCount }) => partitionCount),
  numeric('FOUND', ({ partitions }) => partitions.length),
  numeric('SIZE', ({ sizeBytes }) => formatBytes(sizeBytes)),
  {
    title: 'CONFIGS',
    cell: ({ settings }) =>
      Object.entries(settings)
        .map(([name, value]) => `${name}=${value}`)
        .join(' '),
  },
];

function choiceOf(text: string): ConfigChoice {
  const [key, value] = splitPair(text, '--config');
  const at = key.indexOf(':');
  const name = key.slice(at + 1);
  return { topic: at < 0 ? undefined : key.slice(0, at), name, value: plainValue(name, value.trim()) };
}

function closingLines({ target, nodeId, sizeBytes }: ImportReport, isDryRun: boolean): string[] {
  if (isDryRun) return [`Would copy ${formatBytes(sizeBytes)} to ${target}. Nothing was written.`];
  const id = nodeId === 1 ? '' : ` --override node.id=${nodeId}`;
  return [
    `Imported ${formatBytes(sizeBytes)}. To serve it:`,
    `  klamm start --override log.dirs=${quoted(target)}${id}`,
  ];
}

export async function importDirectories(paths: readonly string[], flags: ImportFlags): Promise<void> {
  const progress = showProgress('Copying', formatBytes);
  const options = {
    sources: [...new Set(paths.map(realPath))],
    target: realPath(flags.to),
    nodeId: flags.nodeId,
    topics: flags.topic ?? [],
    configs: (flags.config ?? []).map(choiceOf),
    onProgress: progress.update,
  };
  const machine = createMachine(REMARKS);
  let report: ImportReport;
  try {
    report = flags.dryRun
      ? await previewImport(machine, options)
      : await runImport(machine, options, descriptorLimit());
  } catch (cause) {
    if (cause instanceof KlammError || !codeOf(cause)) throw cause;
    const message = `The import has stopped (${messageOf(cause)}). Repair that and run it again: it carries on.`;
    throw new KlammError('KLAMM_CANNOT_IMPORT', message, { cause });
  } finally {
    progress.clear();
  }
  if (flags.json) return printJson(report);
  const notes = report.notes.map((note) => `Note: ${note}`);
  const parts = [formatTable(COLUMNS, report.topics), notes, closingLines(report, flags.dryRun === true)];
  return printLines(paragraphs(...parts));
}
