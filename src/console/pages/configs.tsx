import { useContext, useEffect, useRef, useState } from 'preact/hooks';
import type { Change, ConfigLine, Preview } from '../../reports/console/configs.ts';
import { cleansMore, describeEffect, describePremise, SOURCES } from '../../reports/sentences.ts';
import { counted } from '../../reports/words.ts';
import { ask, type Failure, Paused, Source, useReport } from '../api.ts';
import { inTime } from '../format.ts';
import { change, linkWith } from '../location.ts';
import { Command, Search } from '../parts/controls.tsx';
import { Heading, TopicHeading } from '../parts/heading.tsx';
import { Caveats, Empty, Loaded, Prose } from '../parts/states.tsx';
import { Partitions } from './topic.tsx';

/** Adds to the changes that are being previewed. With no value, the topic gives up its own. */
function propose(query: URLSearchParams, name: string, value?: string): void {
  const set = query.getAll('set').filter((each) => !each.startsWith(`${name}=`));
  const reset = query.getAll('reset').filter((each) => each !== name);
  change(value === undefined ? { set, reset: [...reset, name] } : { set: [...set, `${name}=${value}`], reset });
}

function Editor({ config, query, onDone }: { config: ConfigLine; query: URLSearchParams; onDone(): void }) {
  const { name, value, source } = config;
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => {
    if (input.current) input.current.value = value;
    input.current?.select();
    input.current?.focus();
  }, []);
  const preview = (text?: string): void => {
    onDone();
    propose(query, name, text);
  };
  const onSubmit = (event: SubmitEvent): void => {
    event.preventDefault();
    preview(input.current?.value ?? '');
  };
  const example = name.endsWith('.ms') ? '7d or 90m' : name.endsWith('.bytes') ? '256MiB or 10GB' : undefined;
  return (
    <form class="editor" onSubmit={onSubmit} onKeyDown={({ key }) => key === 'Escape' && onDone()}>
      <input ref={input} aria-label={`New value of ${name}`} autocomplete="off" spellcheck={false} />
      <button type="submit" class="primary">
        Preview
      </button>
      {source === 'topic' && (
        <button type="button" onClick={() => preview()}>
          Use the broker's
        </button>
      )}
      <button type="button" class="quiet" onClick={onDone}>
        Cancel
      </button>
      {example && <span class="aside">Units work, as in {example}.</span>}
    </form>
  );
}

function ConfigRow({ config, query, isEditable }: { config: ConfigLine; query: URLSearchParams; isEditable: boolean }) {
  const { name, value, meaning, summary, source, givenAs } = config;
  const [isEditing, setEditing] = useState(false);
  const button = useRef<HTMLButtonElement>(null);
  const stop = (): void => {
    setEditing(false);
    button.current?.focus();
  };
  return (
    <li class="setting">
      <div>
        <code>{name}</code>
        <p>
          <Prose text={summary} />
        </p>
      </div>
      <b title={value}>{meaning}</b>
      <span class="origin">
        <span class={`chip ${source === 'default' ? 'plain' : 'accent'}`}>{SOURCES[source]}</span>
        {givenAs !== name && source !== 'default' && <small>as {givenAs}</small>}
      </span>
      {isEditable && (
        <button
          ref={button}
          type="button"
          aria-label={`Change ${name}`}
          aria-expanded={isEditing}
          onClick={() => setEditing(!isEditing)}
        >
          Change
        </button>
      )}
      {isEditing && <Editor config={config} query={query} onDone={stop} />}
    </li>
  );
}

interface ListsProps {
  settings: readonly ConfigLine[];
  query: URLSearchParams;
  titles: string[];
  isEditable: boolean;
}

function Lists({ settings, query, titles, isEditable }: ListsProps) {
  const filter = query.get('filter')?.toLowerCase() ?? '';
  const chosen = settings.filter(({ name, summary }) => `${name} ${summary}`.toLowerCase().includes(filter));
  return (
    <section class="card">
      <header>
        <Search label="Filter configs" query={query} />
      </header>
      {chosen.length === 0 && <Empty title="No config matches">Clear the filter to see them all.</Empty>}
      {titles.map((title, index) => {
        const own = chosen.filter(({ isForemost }) => isForemost === (index === 0));
        return (
          own.length > 0 && (
            <div key={title} class="settings">
              <h2>{title}</h2>
              <ul>
                {own.map((config) => (
                  <ConfigRow key={config.name} config={config} query={query} isEditable={isEditable} />
                ))}
              </ul>
            </div>
          )
        );
      })}
    </section>
  );
}

export function TopicConfigsPage({
  topic,
  query,
  mayApply,
}: {
  topic: string;
  query: URLSearchParams;
  mayApply: boolean;
}) {
  const asking = useReport('settings', { topic }, { atLeastMs: 5000 });
  const [set, reset] = [query.getAll('set'), query.getAll('reset')];
  const [isApplied, setApplied] = useState(false);
  const isPreviewing = set.length + reset.length > 0;
  useEffect(() => setApplied((was) => was && !isPreviewing), [isPreviewing]);
  const onApplied = (): void => {
    change({ set: null, reset: null }, 'replace');
    setApplied(true);
    asking.reload();
  };
  return (
    <>
      <TopicHeading topic={topic} tab="Configs" />
      {isPreviewing && (
        <PreviewCard
          key={JSON.stringify([set, reset])}
          change={{ topic, set, reset }}
          onApplied={mayApply ? onApplied : undefined}
        />
      )}
      {isApplied && !isPreviewing && (
        <p class="notice good" role="status">
          The change is in force.
        </p>
      )}
      <Loaded from={asking}>
        {({ settings, caveats }) => (
          <>
            <Lists settings={settings} query={query} titles={['What stays on disk', 'Other configs']} isEditable />
            <Caveats of={isPreviewing ? undefined : { caveats }} />
          </>
        )}
      </Loaded>
    </>
  );
}

export function BrokerConfigsPage({ query }: { query: URLSearchParams }) {
  const [broker, pulse] = [query.get('broker'), useContext(Source)];
  const asking = useReport('settings', { broker }, { atLeastMs: 10_000 });
  const lead = (
    <Prose text="The broker's configs, and where each comes from. Change them with `klamm configs`, or in its properties file. A topic's own are on its page." />
  );
  return (
    <>
      <Heading title="Configs" lead={lead}>
        {pulse && pulse.brokerIds.length > 1 && (
          <select
            aria-label="Broker"
            value={broker ?? pulse.nodeId}
            onChange={({ currentTarget }) => change({ broker: currentTarget.value })}
          >
            {pulse.brokerIds.map((id) => (
              <option key={id} value={id}>
                Broker {id}
              </option>
            ))}
          </select>
        )}
      </Heading>
      <Loaded from={asking}>
        {({ settings, caveats }) => (
          <>
            <Caveats of={{ caveats }} />
            <Lists settings={settings} query={query} titles={['Set here', 'At their defaults']} isEditable={false} />
          </>
        )}
      </Loaded>
    </>
  );
}

// Shows what a change would delete. Only the button applies the change, whatever the link says.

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
function PreviewCard({ change, onApplied }: { change: Change; onApplied: (() => void) | undefined }) {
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
          const effects = describeEffect(preview.change, preview.topic.nowMs, inTime);
          const { deletedSegments, uncountedBytes } = preview.change;
          const loses = deletedSegments + uncountedBytes + preview.elsewhereCount > 0 || cleansMore(preview.change);
          const { count, rows } = preview.topic.partitions;
          return (
            <>
              <div class="block">
                <p class="premise">{describePremise(preview.change.settings)}:</p>
                <ul class="effects">
                  {effects.map((effect, index) => (
                    <li key={index}>{effect}</li>
                  ))}
                  {preview.elsewhereCount > 0 && (
                    <li class="warn">
                      It also applies to {counted(preview.elsewhereCount, 'partition')} that cannot be read, and that
                      these figures leave out.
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
