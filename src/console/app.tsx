import { useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { listed } from '../reports/words.ts';
import { Paused, Source, useReport } from './api.ts';
import { type Here, linkTo, useHere } from './location.ts';
import { BrokersPage } from './pages/brokers.tsx';
import { BrokerConfigsPage, TopicConfigsPage } from './pages/configs.tsx';
import { GroupPage, GroupsPage } from './pages/groups.tsx';
import { HomePage } from './pages/home.tsx';
import { PartitionPage } from './pages/partition.tsx';
import { RecordsPage } from './pages/records.tsx';
import { TopicPage } from './pages/topic.tsx';
import { Icon, ThemeSwitch } from './parts/controls.tsx';
import { Heading } from './parts/heading.tsx';
import { Empty, SignIn } from './parts/states.tsx';
import { keepScrollPlaces, restoreScrollPlace } from './scroll.ts';

const PULSE_LATE_MS = 5000;

const SECTIONS = [
  ['topics', 'Topics', []],
  ['groups', 'Groups', ['groups']],
  ['brokers', 'Brokers', ['brokers']],
  ['settings', 'Configs', ['settings']],
] as const;

function Page({ here: { path, query }, isBroker }: { here: Here; isBroker: boolean | undefined }) {
  const [section = 'topics', topic, tab] = path;
  const group = query.get('id');
  if (section === 'groups')
    return group === null ? <GroupsPage query={query} /> : <GroupPage group={group} query={query} />;
  if (section === 'brokers' && isBroker !== false) return <BrokersPage query={query} />;
  if (section === 'settings') return <BrokerConfigsPage query={query} />;
  if (section === 'topics') {
    if (topic === undefined) return <HomePage query={query} />;
    if (tab === undefined) return <TopicPage topic={topic} query={query} />;
    if (tab === 'records') return <RecordsPage topic={topic} query={query} />;
    if (tab === 'settings') return <TopicConfigsPage topic={topic} query={query} mayApply={!!isBroker} />;
    if (/^\d+$/.test(tab)) return <PartitionPage topic={topic} partition={Number(tab)} query={query} />;
  }
  return (
    <>
      <Heading title="No such page" />
      <Empty title="The link may be incomplete">
        Start again from <a href={linkTo([])}>the topics</a>.
      </Empty>
    </>
  );
}

function focusSearch(event: KeyboardEvent): void {
  const search = document.querySelector<HTMLElement>('input[type=search]');
  if (event.key !== '/' || !search || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  search.focus();
}

function Frame({ isPaused, onPause }: { isPaused: boolean; onPause(): void }) {
  const here = useHere();
  const { report: pulse, failure } = useReport('pulse', {}, { lateMs: PULSE_LATE_MS });
  const main = useRef<HTMLElement>(null);
  const pageKey = JSON.stringify([here.path, here.query.get('id')]);
  const shownKey = useRef(pageKey);
  useLayoutEffect(() => {
    if (shownKey.current === pageKey) return;
    shownKey.current = pageKey;
    main.current?.focus({ preventScroll: true });
    restoreScrollPlace();
  }, [pageKey]);
  useEffect(() => addEventListener('keydown', focusSearch), []);
  useEffect(keepScrollPlaces, []);

  const isBroker = pulse && pulse.origin === 'broker';
  const down = pulse?.downBrokerIds.map(String) ?? [];
  const trouble = failure && (failure.wantsLogin ? 'Signed out' : failure.isRetriable ? 'No response' : 'Denied');
  const state = trouble ? trouble : isPaused ? 'Paused' : pulse?.origin === 'directory' ? 'Read-only' : 'Live';
  return (
    <>
      <button type="button" class="skip" onClick={() => main.current?.focus()}>
        Skip to the page
      </button>
      <header class="bar">
        <a class="brand" href={linkTo([])}>
          <img src="console/icon.svg" alt="" width="22" height="22" />
          <span>Klamm</span>
        </a>
        <nav aria-label="Sections">
          {SECTIONS.filter(([name]) => isBroker || name !== 'brokers').map(([name, label, path]) => (
            <a key={name} href={linkTo(path)} aria-current={(here.path[0] ?? 'topics') === name ? 'page' : undefined}>
              {label}
            </a>
          ))}
        </nav>
        <span class="source" title={pulse?.name}>
          {pulse?.name}
        </span>
        <button
          type="button"
          class="status"
          data-state={state}
          title={isPaused ? 'Resume updates' : 'Pause updates'}
          aria-pressed={isPaused}
          onClick={onPause}
        >
          <span>{state}</span>
          <Icon name={isPaused ? 'play' : 'pause'} />
        </button>
        <ThemeSwitch />
      </header>
      <main ref={main} tabIndex={-1}>
        {failure && pulse && (
          <p class="notice bad" role="alert">
            {failure.message} This is the last that was seen, and the page keeps trying.
          </p>
        )}
        {down.length > 0 && !failure && (
          <p class="notice warn" role="status">
            {down.length > 1 ? `Brokers ${listed(down, 8)} are` : `Broker ${down} is`} down. What no other broker has is
            left out.
          </p>
        )}
        <Source.Provider value={pulse}>
          {failure?.wantsLogin ? <SignIn /> : <Page key={pageKey} here={here} isBroker={isBroker} />}
        </Source.Provider>
      </main>
    </>
  );
}

export function App() {
  const [isPaused, setPaused] = useState(false);
  return (
    <Paused.Provider value={isPaused}>
      <Frame isPaused={isPaused} onPause={() => setPaused(!isPaused)} />
    </Paused.Provider>
  );
}
