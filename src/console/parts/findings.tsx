import { useEffect, useState } from 'preact/hooks';
import type { DoctorReport } from '../../reports/doctor/examine.ts';
import type { Finding } from '../../reports/doctor/finding.ts';
import { counted, formatCount } from '../../reports/words.ts';
import { useReport } from '../api.ts';
import { linkTo } from '../location.ts';
import { Command, Icon } from './controls.tsx';
import { Loaded, Prose } from './states.tsx';

const FIRST_FINDINGS = 4;
const DOCTOR_EVERY_MS = 5000;

/** A finding's title changes with time, so the key leaves it out, and an open finding stays open. */
const keyOf = ({ kind, topic, group, directory, brokerId }: Finding): string =>
  JSON.stringify([kind, topic, group, directory, brokerId]);

function FindingLine({ finding: { severity, title, evidence, fixes, topic, group } }: { finding: Finding }) {
  return (
    <details class="finding">
      <summary>
        <span class={`chip ${severity === 'critical' ? 'bad' : 'warn'}`}>{severity}</span>
        <span>{title}</span>
        <Icon name="right" />
      </summary>
      <div>
        <p>
          <Prose text={evidence.join(' ')} />
        </p>
        {fixes.map(({ summary, commands, effect, afterwards = [], losesRecords }, index) => (
          <div key={index}>
            <p>
              <b>{index === 0 ? 'Fix: ' : 'Or: '}</b>
              <Prose text={summary} /> {losesRecords && <span class="chip bad">gives up records</span>}
            </p>
            {commands.map((words) => (
              <Command key={words.join(' ')} words={words} />
            ))}
            {effect && <p class="muted">{effect}</p>}
            {afterwards.length > 0 && <p class="warn">Once that is done, and before producers go on:</p>}
            {afterwards.map((words) => (
              <Command key={words.join(' ')} words={words} />
            ))}
          </div>
        ))}
        <p class="links">
          {topic !== undefined && <a href={linkTo(['topics', topic])}>See the topic</a>}
          {group !== undefined && <a href={linkTo(['groups'], { id: group })}>See the group</a>}
        </p>
      </div>
    </details>
  );
}

const countOmitted = ({ omitted }: DoctorReport): number =>
  Object.values(omitted).reduce((sum, count) => sum + count, 0);

/** The findings come after the topics, so the top of the page counts them and leads there. */
export function FindingCount({ of: report }: { of: DoctorReport | undefined }) {
  if (!report?.findings[0]) return <>{report ? 0 : '–'}</>;
  const count = report.findings.length + countOmitted(report);
  const tone = report.findings[0].severity === 'critical' ? 'bad' : 'warn';
  const show = (): void => document.querySelector<HTMLElement>('.finding summary')?.focus();
  return (
    <button type="button" class={`count ${tone}`} aria-label={`Go to ${counted(count, 'finding')}`} onClick={show}>
      {formatCount(count)}
    </button>
  );
}

export function Findings({ onReport }: { onReport(report: DoctorReport | undefined): void }) {
  const doctor = useReport('doctor', {}, { atLeastMs: DOCTOR_EVERY_MS });
  useEffect(() => onReport(doctor.report), [doctor.report]);
  const [showsAll, setShowsAll] = useState(false);
  return (
    <section class="card findings" aria-label="Doctor">
      <header>
        <h2>Doctor</h2>
      </header>
      <Loaded from={doctor}>
        {(report) => {
          const { findings, topicCount, partitionCount } = report;
          const unlisted = countOmitted(report);
          const shown = showsAll ? findings : findings.slice(0, FIRST_FINDINGS);
          return (
            <>
              {findings.length === 0 && (
                <p class="all-well">
                  <Icon name="check" /> No findings in {counted(topicCount, 'topic')} and{' '}
                  {counted(partitionCount, 'partition')}.
                </p>
              )}
              {shown.map((finding, index) => (
                <FindingLine
                  key={`${keyOf(finding)} ${index - shown.findIndex((each) => keyOf(each) === keyOf(finding))}`}
                  finding={finding}
                />
              ))}
              {shown.length < findings.length && (
                <div class="foot">
                  <button type="button" onClick={() => setShowsAll(true)}>
                    Show {counted(findings.length - shown.length, 'more finding')}
                  </button>
                </div>
              )}
              {showsAll && unlisted > 0 && (
                <p class="foot">
                  <Prose
                    text={`${counted(unlisted, 'more finding')} did not fit. \`klamm doctor TOPIC\` lists one topic's.`}
                  />
                </p>
              )}
            </>
          );
        }}
      </Loaded>
    </section>
  );
}
