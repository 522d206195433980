import { type DoctorReport, examine } from '../../insight/doctor/examine.ts';
import type { Finding } from '../../insight/doctor/finding.ts';
import { quoted } from '../../insight/sentences.ts';
import { sumOf } from '../../insight/view.ts';
import { counted } from '../../insight/words.ts';
import type { TargetFlags } from '../definitions/insight.ts';
import { printJson, printLines } from '../output.ts';
import { notes, paragraphs, wrap } from './prose.ts';
import { openTarget } from './target.ts';

const FOUND_EXIT_CODE = 2;
const DEFAULT_SERVER = 'localhost:9092';
const ADDRESS_CAVEAT = `The fixes speak to ${DEFAULT_SERVER}. If this directory's broker is elsewhere, give them its --bootstrap-server.`;

/** Makes a command reach the broker that the doctor was asked about. Client properties may be secret, and stay out. */
function addressed(command: readonly string[], { bootstrapServer, commandConfig }: TargetFlags): string[] {
  const [program = '', ...rest] = command;
  const config = commandConfig === undefined ? [] : ['--command-config', commandConfig];
  if (program !== 'klamm')
    return [program, '--bootstrap-server', bootstrapServer ?? DEFAULT_SERVER, ...config, ...rest];
  if (rest[0] === 'verify') return [...command];
  return [...command, ...(bootstrapServer === undefined ? [] : ['--bootstrap-server', bootstrapServer]), ...config];
}

function findingText({ kind, severity, title, evidence, fixes }: Finding): string[] {
  return [
    ...wrap(`${title} [${kind}]`, `${severity.toUpperCase()}: `),
    ...evidence.flatMap((line) => wrap(line, '  ')),
    ...fixes.flatMap(({ summary, commands, losesRecords }, index) => [
      ...wrap(
        `${summary}${losesRecords ? ' (this gives up records)' : ''}${commands.length > 0 ? ':' : '.'}`,
        index === 0 ? '  Fix: ' : '  Or: ',
      ),
      ...commands.map((command) => `    ${command.map(quoted).join(' ')}`),
    ]),
  ];
}

function doctorText({ findings, omitted, topicCount, partitionCount, caveats }: DoctorReport): string[] {
  const more = Object.entries(omitted);
  const count = findings.length + sumOf(more, ([, each]) => each);
  const scope = `in ${counted(topicCount, 'topic')} and ${counted(partitionCount, 'partition')}`;
  return paragraphs(
    ...findings.map(findingText),
    more.map(
      ([kind, each]) =>
        `${counted(each, 'more finding')} of the kind ${kind} did not fit. Ask about one topic to see its own.`,
    ),
    [count === 0 ? `No findings ${scope}.` : `${counted(count, 'finding')} ${scope}.`],
    notes(caveats),
  );
}

export async function doctor(argument: string | undefined, flags: TargetFlags): Promise<void> {
  const { ask, topic, partition, directory } = await openTarget(argument, flags);
  const only = topic === undefined ? undefined : { topic, partition };
  const found = await ask('/api/doctor', { ...only }, (source) => examine(source, only));
  const findings = found.findings.map((finding) => ({
    ...finding,
    fixes: finding.fixes.map((fix) => ({ ...fix, commands: fix.commands.map((each) => addressed(each, flags)) })),
  }));
  const isUnaddressed = directory !== undefined && findings.length > 0;
  const report = { ...found, findings, caveats: [...found.caveats, ...(isUnaddressed ? [ADDRESS_CAVEAT] : [])] };
  if (findings.length > 0) process.exitCode = FOUND_EXIT_CODE;
  await (flags.json ? printJson(report) : printLines(doctorText(report)));
}
