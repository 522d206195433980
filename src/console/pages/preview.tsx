// Shows what a change would delete. Only the button applies the change, whatever the link says.
import { useContext, useEffect, useRef, useState } from 'preact/hooks';
import type { Change, Preview } from '../../reports/console/configs.ts';
import { describeChange } from '../../reports/sentences.ts';
import { counted } from '../../reports/words.ts';
import { ask, type Failure, Paused, useReport } from '../api.ts';
import { linkWith } from '../location.ts';
import { Command } from '../parts/controls.tsx';
import { Caveats, Loaded } from '../parts/states.tsx';
import { Partitions } from './topic.tsx';

function commandFor({ topic, reset }: Change, { change }: Preview): string[] {
  const pairs = change.settings
    .filter(({ after }) => !reset.includes(after.name))
    .map(({ after: { name, value } }) => `${name}=${value.includes(',') ? `[${value}]` : value}`);
  return [
    ...['klamm', 'configs', '--alter', '--topic', topic],
    ...(pairs.length > 0 ? ['--add-config', pairs.join(',')] : []),
    ...(reset.length > 0 ? ['--delete-config', reset.join(',')] : []),
  ];
}

/** Without `onApplied`, there is no broker to apply it. */
export function PreviewCard({ change, onApplied }: { change: Change; onApplied: (() => void) | undefined }) {
  const asking = useReport('preview', { ...change }, { atLeastMs: 2000 });
  const [outcome, setOutcome] = useState<Failure | 'applying' | undefined>(undefined);
  const isPaused = useContext(Paused);
  // What a change deletes grows with time, so a preview that is not being refreshed must not be applied.
  const isOutdated = isPaused || asking.failure !== undefined;
  const card = useRef<HTMLElement>(null);
  useEffect(() => {
    card.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
    const [own, main] = [card.current, card.current?.closest('main')];
    return () => {
      if (document.activeElement === document.body || own?.contains(document.activeElement))
        main?.focus({ preventScroll: true });
    };
  }, []);
  const apply = (): void => {
    setOutcome('applying');
    ask('settings', {}, { method: 'POST', body: JSON.stringify(change) }).then(onApplied, setOutcome);
  };
  return (
    <section class="card preview" ref={card} tabIndex={-1} aria-label="Preview">
      <header>
        <h2>
          Preview <small>Nothing has been changed</small>
        </h2>
        <a class="button quiet" href={linkWith({ set: null, reset: null })}>
          Discard
        </a>
      </header>
      {outcome instanceof Error && (
        <p class="notice bad" role="alert">
          {outcome.isRetriable ? 'No response came, so check the configs below.' : 'Nothing was changed.'}{' '}
          {outcome.message}
        </p>
      )}
      <Loaded from={asking}>
        {(preview) => {
          const { premise, effects } = describeChange(preview.change);
          const loses = preview.change.deletedSegments > 0 || preview.change.startsCompacting;
          const { count, rows } = preview.topic.partitions;
          return (
            <>
              <div class="block">
                <p class="premise">{premise}:</p>
                <ul class="effects">
                  {effects.map((effect, index) => (
                    <li key={index}>{effect}</li>
                  ))}
                  {preview.elsewhereCount > 0 && (
                    <li class="warn">
                      It also applies to {counted(preview.elsewhereCount, 'partition')} that cannot be read here, and
                      that these figures leave out.
                    </li>
                  )}
                </ul>
                <Caveats of={preview.topic} />
                {!onApplied && (
                  <p class="aside">
                    This console only reads. To make the change, run this against the directory's broker:
                  </p>
                )}
                {onApplied && isOutdated && (
                  <p class="warn">
                    These figures may be out of date. {isPaused ? 'Resume updates' : 'Wait for a response'} to apply the
                    change.
                  </p>
                )}
                <div class="actions">
                  {onApplied && (
                    <button
                      type="button"
                      class={loses ? 'danger' : 'primary'}
                      disabled={outcome === 'applying' || isOutdated}
                      onClick={apply}
                    >
                      {loses ? 'Apply, and delete records' : 'Apply'}
                    </button>
                  )}
                  <Command words={commandFor(change, preview)} />
                </div>
              </div>
              <Partitions topic={change.topic} report={preview.topic} />
              {count > rows.length && (
                <p class="foot">The figures are for all {counted(count, 'partition')}, of which these are the first.</p>
              )}
            </>
          );
        }}
      </Loaded>
    </section>
  );
}
