import { configure } from '../../../reports/doctor/finding.ts';
import { MAX_SEGMENT_ROWS, type TopicReport } from '../../../reports/explain/topic.ts';
import { addressed } from '../../../reports/sentences.ts';
import { mistake } from '../flags.ts';
import { printJson, printLines } from '../output.ts';
import { overviewText, sideCopiesText, topicText } from './explain-text.ts';
import { ADDRESS_CAVEAT, commandLine, notes, paragraphs } from './prose.ts';
import { askReport, type ReportScope, resolveScope, type ScopeFlags } from './scope.ts';

export interface ExplainFlags extends ScopeFlags {
  set?: string[];
  all?: boolean;
  summary?: boolean;
}

const NO_LIMIT = 2 ** 31;
/** A broker counts on in the background, and is asked again this often for the progress line. */
const POLL_MS = 2000;
/** A count that gets no further in this many responses is given up, and shown as unknown. */
const MAX_IDLE_POLLS = 60;

async function askUntilCounted(scope: ReportScope, topic: string, set: string[] | undefined): Promise<TopicReport> {
  const request = {
    topic,
    partition: scope.partition,
    set,
    limit: NO_LIMIT,
    segmentsLimit: MAX_SEGMENT_ROWS,
    waitMs: POLL_MS,
  };
  for (let [leastBytes, idlePolls] = [Infinity, 0]; ; ) {
    const report = await askReport(scope, 'explain', request);
    const { uncountedBytes, sizeBytes } = report;
    idlePolls = uncountedBytes < leastBytes ? 0 : idlePolls + 1;
    leastBytes = Math.min(leastBytes, uncountedBytes);
    if (uncountedBytes === 0 || idlePolls === MAX_IDLE_POLLS) {
      scope.progress.clear();
      return report;
    }
    scope.progress.update(sizeBytes - uncountedBytes, sizeBytes);
  }
}

/** `klamm configs` takes only plain numbers, as Kafka's tool does. */
function howToChange({ topic, change }: TopicReport, { broker = {} }: ReportScope): string[] {
  if (!change) return [];
  const pairs = change.settings.map(({ after: { name, value } }) => [name, /,|^$/.test(value) ? `[${value}]` : value]);
  return [
    'To make the change, for the whole topic:',
    commandLine(addressed(configure(topic, Object.fromEntries(pairs)), broker)),
  ];
}

export async function explain(argument: string | undefined, flags: ExplainFlags): Promise<void> {
  const { all = false, json, set, summary } = flags;
  const scope = await resolveScope(argument, flags);
  if (scope.topic !== undefined) {
    if (summary) throw mistake('--summary is for a whole log directory. Leave it or the topic out.');
    const report = await askUntilCounted(scope, scope.topic, set);
    if (json) return printJson(report);
    const caveats = [...report.caveats, ...(set && !scope.broker ? [ADDRESS_CAVEAT] : [])];
    return printLines(paragraphs(topicText(report, all), howToChange(report, scope), notes(caveats)));
  }
  if (set || scope.partition !== undefined) {
    throw mistake(
      `${set ? '--set' : '--partition'} is about one topic. Name it${scope.directory ? ' with --topic' : ''}.`,
    );
  }

  const whole = await askReport(scope, 'overview', { limit: NO_LIMIT });
  const isDetailed = !summary && (all || scope.directory !== undefined);
  const names = whole.topics
    .flatMap(({ topic, isInternal }) => (isDetailed && (all || !isInternal) ? [topic] : []))
    .sort();
  const caveats = new Set(whole.caveats);
  const reports: TopicReport[] = [];
  if (!json) await printLines(paragraphs(overviewText(whole), sideCopiesText(whole.sideCopies, all)));
  for (const name of names) {
    const report = await askUntilCounted(scope, name, undefined);
    for (const caveat of report.caveats) caveats.add(caveat);
    if (json) reports.push(report);
    else await printLines(['', '-'.repeat(80), '', ...topicText(report, all)]);
  }
  if (json) await printJson({ ...whole, caveats: [...caveats], ...(isDetailed && { reports }) });
  else if (caveats.size > 0) await printLines(['', ...notes([...caveats])]);
}
