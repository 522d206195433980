import { sumOf } from '../../../platform/lists.ts';
import type { DoctorReport } from '../../../reports/doctor/examine.ts';
import type { Finding, Fix } from '../../../reports/doctor/finding.ts';
import { addressed } from '../../../reports/sentences.ts';
import { counted } from '../../../reports/words.ts';
import { printJson, printLines } from '../output.ts';
import { ADDRESS_CAVEAT, commandLine, notes, paragraphs, wrap } from './prose.ts';
import { askReport, resolveScope, type ScopeFlags } from './scope.ts';

const FOUND_EXIT_CODE = 2;
const DEFAULTS_CAVEAT =
  'A fix that is worked out from the defaults can shorten a retention that server.properties sets. Give --config first.';

function findingText({ kind, severity, title, evidence, fixes }: Finding): string[] {
  return [
    ...wrap(`${title} [${kind}]`, `${severity.toUpperCase()}: `),
    ...evidence.flatMap((line) => wrap(line, '  ')),
    ...fixes.flatMap(({ summary, commands, effect, afterwards = [], losesRecords }, index) => [
      ...wrap(
        `${summary}${losesRecords ? ' (this gives up records)' : ''}${commands.length > 0 ? ':' : '.'}`,
        index === 0 ? '  Fix: ' : '  Or: ',
      ),
      ...commands.map(commandLine),
      ...(effect === undefined ? [] : wrap(effect, '    ')),
      ...(afterwards.length > 0
        ? ['    Once that is done, and before producers go on:', ...afterwards.map(commandLine)]
        : []),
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

export async function doctor(argument: string | undefined, flags: ScopeFlags): Promise<void> {
  const scope = await resolveScope(argument, flags);
  const { topic, partition, broker } = scope;
  const found = await askReport(scope, 'doctor', topic === undefined ? {} : { topic, partition });
  const address = (commands: Fix['commands']): string[][] => commands.map((each) => addressed(each, broker ?? {}));
  const findings = found.findings.map((finding) => ({
    ...finding,
    fixes: finding.fixes.map((fix) => ({
      ...fix,
      commands: address(fix.commands),
      ...(fix.afterwards && { afterwards: address(fix.afterwards) }),
    })),
  }));
  const words = findings.flatMap(({ fixes }) => fixes.flatMap(({ commands }) => commands.flat()));
  const isAssumed = found.origin === 'directory' && !(flags.config ?? flags.override);
  const caveats = [
    ...(isAssumed && words.some((word) => word.includes('retention.')) ? [DEFAULTS_CAVEAT] : []),
    ...(!broker && words.length > 0 ? [ADDRESS_CAVEAT] : []),
  ];
  const report = { ...found, findings, caveats: [...found.caveats, ...caveats] };
  if (findings.length > 0) process.exitCode = FOUND_EXIT_CODE;
  await (flags.json ? printJson(report) : printLines(doctorText(report)));
}
