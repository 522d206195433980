import { configure } from '../../../reports/doctor/finding.ts';
import { explainNode } from '../../../reports/explain/overview.ts';
import { explainTopic, MAX_SEGMENT_ROWS, type TopicReport } from '../../../reports/explain/topic.ts';
import { addressed } from '../../../reports/sentences.ts';
import { mistake } from '../flags.ts';
import { printJson, printLines } from '../output.ts';
import { overviewText, sideCopiesText, topicText } from './explain-text.ts';
import { ADDRESS_CAVEAT, commandLine, notes, paragraphs } from './prose.ts';
import { openTarget, type Target, type TargetFlags } from './target.ts';

export interface ExplainFlags extends TargetFlags {
  set?: string[];
  all?: boolean;
  summary?: boolean;
}

const NO_LIMIT = 2 ** 31;
/** A broker counts on in the background, and is asked again this often for the progress line. */
const POLL_MS = 2000;
/** A count that gets no further in this many answers is given up, and shown as unknown. */
const MAX_IDLE_POLLS = 60;

async function askUntilCounted(target: Target, topic: string, set: string[] | undefined): Promise<TopicReport> {
  const request = {
    topic,
    partition: target.partition,
    set,
    limit: NO_LIMIT,
    segmentsLimit: MAX_SEGMENT_ROWS,
    waitMs: POLL_MS,
  };
  for (let [leastBytes, idlePolls] = [Infinity, 0]; ; ) {
    const report = await target.ask('/api/explain', request, (source) => explainTopic(source, request));
    const { uncountedBytes, sizeBytes } = report;
    idlePolls = uncountedBytes < leastBytes ? 0 : idlePolls + 1;
    leastBytes = Math.min(leastBytes, uncountedBytes);
    if (uncountedBytes === 0 || idlePolls === MAX_IDLE_POLLS) {
      target.progress.clear();
      return report;
    }
    target.progress.update(sizeBytes - uncountedBytes, sizeBytes);
  }
}

/** `klamm configs` takes only plain numbers, as Kafka's tool does. */
function howToChange({ topic, change }: TopicReport, { broker = {} }: Target): string[] {
  if (!change) return [];
  const pairs = change.settings.map(({ after: { name, value } }) => [name, /,|^$/.test(value) ? `[${value}]` : value]);
  return [
    'To make the change, for the whole topic:',
    commandLine(addressed(configure(topic, Object.fromEntries(pairs)), broker)),
  ];
}

export async function explain(argument: string | undefined, flags: ExplainFlags): Promise<void> {
  const { all = false, json, set, summary } = flags;
  const target = await openTarget(argument, flags);
  if (target.topic !== undefined) {
    if (summary) throw mistake('--summary is for a whole log directory. Leave it or the topic out.');
    const report = await askUntilCounted(target, target.topic, set);
    if (json) return printJson(report);
    const caveats = [...report.caveats, ...(set && !target.broker ? [ADDRESS_CAVEAT] : [])];
    return printLines(paragraphs(topicText(report, all), howToChange(report, target), notes(caveats)));
  }
  if (set || target.partition !== undefined) {
    throw mistake(
      `${set ? '--set' : '--partition'} is about one topic. Name it${target.directory ? ' with --topic' : ''}.`,
    );
  }

  const whole = await target.ask('/api/overview', { limit: NO_LIMIT }, (source) => explainNode(source));
  const isDetailed = !summary && (all || target.directory !== undefined);
  const names = whole.topics
    .flatMap(({ topic, isInternal }) => (isDetailed && (all || !isInternal) ? [topic] : []))
    .sort();
  const caveats = new Set(whole.caveats);
  const reports: TopicReport[] = [];
  if (!json) await printLines(paragraphs(overviewText(whole), sideCopiesText(whole.sideCopies, all)));
  for (const name of names) {
    const report = await askUntilCounted(target, name, undefined);
    for (const caveat of report.caveats) caveats.add(caveat);
    if (json) reports.push(report);
    else await printLines(['', '-'.repeat(80), '', ...topicText(report, all)]);
  }
  if (json) await printJson({ ...whole, caveats: [...caveats], ...(isDetailed && { reports }) });
  else if (caveats.size > 0) await printLines(['', ...notes([...caveats])]);
}
