import type { ComponentChildren } from 'preact';
import { useContext, useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { Page } from '../../reports/console/page.ts';
import { addressed, quoted } from '../../reports/sentences.ts';
import { formatCount } from '../../reports/words.ts';
import { Source } from '../api.ts';
import { change, linkWith, type Params } from '../location.ts';
import { showListTop } from '../scroll.ts';

const TYPING_MS = 150;

export function Pager({
  page: { from, limit, count },
  children,
}: {
  page: Page<unknown>;
  children?: ComponentChildren;
}) {
  if (count <= limit) return null;
  const lastFrom = limit * Math.floor((count - 1) / limit);
  const step = (label: ComponentChildren, title: string, to: number) => (
    <button
      type="button"
      aria-label={title}
      aria-disabled={to === from}
      onClick={(event) => {
        if (to === from) return;
        change({ from: to || null });
        showListTop(event);
      }}
    >
      {label}
    </button>
  );
  return (
    <nav class="foot" aria-label="Pages">
      <span>
        {formatCount(from + 1)}–{formatCount(Math.min(count, from + limit))} of {formatCount(count)}
      </span>
      {children}
      {step('First', 'First page', 0)}
      {step(<Icon name="left" />, 'Previous page', Math.max(0, from - limit))}
      {step(<Icon name="right" />, 'Next page', Math.min(lastFrom, from + limit))}
      {step('Last', 'Last page', lastFrom)}
    </nav>
  );
}

/** Keeps what is typed in the address, under `name`. */
export function Search({ name = 'filter', label, query }: { name?: string; label: string; query: URLSearchParams }) {
  const input = useRef<HTMLInputElement>(null);
  const timer = useRef<ReturnType<typeof setTimeout> | undefined>(undefined);
  const value = query.get(name) ?? '';
  useEffect(() => {
    if (input.current && timer.current === undefined) input.current.value = value;
  }, [value]);
  useEffect(() => () => clearTimeout(timer.current), []);
  const onInput = (): void => {
    clearTimeout(timer.current);
    timer.current = setTimeout(() => {
      timer.current = undefined;
      change({ [name]: input.current?.value || null, from: null, before: null }, 'replace');
    }, TYPING_MS);
  };
  return (
    <input ref={input} type="search" aria-label={label} placeholder={label} spellcheck={false} onInput={onInput} />
  );
}

type Choice = readonly [label: string, isChosen: boolean, params: Params];

/** `onAgain` is told of a click on what is chosen already. */
export function Switch({ label, of, onAgain }: { label: string; of: readonly Choice[]; onAgain?(): void }) {
  return (
    <nav class="switch small" aria-label={label}>
      {of.map(([text, isChosen, params]) => (
        <a
          key={text}
          href={linkWith(params)}
          aria-current={isChosen ? 'true' : undefined}
          onClick={() => isChosen && onAgain?.()}
        >
          {text}
        </a>
      ))}
    </nav>
  );
}

export function Command({ words }: { words: readonly string[] }) {
  const [isCopied, setCopied] = useState(false);
  // With no address, a command would reach whatever runs on the default one.
  const bootstrapServer = useContext(Source)?.bootstrapServer ?? 'HOST:PORT';
  const line = addressed(words, { bootstrapServer }).map(quoted).join(' ');
  useEffect(() => setCopied(false), [line]);
  return (
    <div class="command">
      <code>{line}</code>
      {/* There is none on plain HTTP beyond loopback. */}
      {navigator.clipboard && (
        <button
          type="button"
          class="quiet"
          onClick={() =>
            navigator.clipboard.writeText(line).then(
              () => setCopied(true),
              () => {},
            )
          }
        >
          {isCopied ? 'Copied' : 'Copy'}
        </button>
      )}
    </div>
  );
}

/** A panel shows details beside a list. It takes the focus when it opens, and gives it back when it closes. */
export function Panel({ title, closing, children }: { title: string; closing: Params; children: ComponentChildren }) {
  const panel = useRef<HTMLElement>(null);
  useEffect(() => {
    const [opener, own] = [document.activeElement as HTMLElement | null, panel.current];
    const onKey = (event: KeyboardEvent): void => {
      if (event.key === 'Escape') change(closing);
    };
    panel.current?.focus({ preventScroll: true });
    if ((panel.current?.getBoundingClientRect().top ?? 0) > innerHeight - 160) panel.current?.scrollIntoView();
    addEventListener('keydown', onKey);
    return () => {
      removeEventListener('keydown', onKey);
      // The focus stays where it has moved on to, such as the link that opens the next panel.
      const isLost = document.activeElement === document.body || own?.contains(document.activeElement);
      if (isLost && opener?.isConnected) opener.focus();
    };
  }, []);
  return (
    <aside class="card panel" ref={panel} tabIndex={-1} aria-label={title}>
      <header>
        <h2>{title}</h2>
        <a class="button quiet" href={linkWith(closing)} aria-label="Close" title="Close (Esc)">
          <Icon name="close" />
        </a>
      </header>
      {children}
    </aside>
  );
}

const KEY = 'klamm-theme';
const systemTheme = (): string => (matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light');

/** A browser may deny access to its storage, and then the choice lasts as long as the page. */
function stored(use: (storage: Storage) => unknown): string {
  try {
    return String(use(localStorage) ?? '');
  } catch {
    return '';
  }
}

/** Switching back to the system's theme follows the system again. */
export function ThemeSwitch() {
  const [chosen, setChosen] = useState(() => stored((storage) => storage.getItem(KEY)));
  useLayoutEffect(() => {
    document.documentElement.style.colorScheme = chosen;
    stored((storage) => storage.setItem(KEY, chosen));
    dispatchEvent(new Event('themechange'));
  }, [chosen]);
  const flip = (): void => {
    const other = (chosen || systemTheme()) === 'dark' ? 'light' : 'dark';
    setChosen(other === systemTheme() ? '' : other);
  };
  return (
    <button type="button" class="quiet" title="Light or dark" aria-label="Light or dark" onClick={flip}>
      <Icon name="theme" />
    </button>
  );
}

const PATHS = {
  pause: 'M6 4v8M10 4v8',
  play: 'M5.5 3.5v9l7-4.5z',
  close: 'M4 4l8 8M12 4l-8 8',
  check: 'M3 8.5l3.5 3.5 6.5-8',
  left: 'M10 3.5L5.5 8l4.5 4.5',
  right: 'M6 3.5L10.5 8 6 12.5',
  theme: 'M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2v12M8 5h4M8 8h6M8 11h4',
};

export function Icon({ name }: { name: keyof typeof PATHS }) {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
