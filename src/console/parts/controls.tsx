import type { ComponentChildren } from 'preact';
import { useContext, useEffect, useRef, useState } from 'preact/hooks';
import type { Page } from '../../reports/console/subject.ts';
import { addressed, quoted } from '../../reports/sentences.ts';
import { formatCount } from '../../reports/words.ts';
import { Source } from '../api.ts';
import { change, linkWith, type Params } from '../location.ts';
import { showListTop } from '../scroll.ts';
import { Icon } from './icon.tsx';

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

/** Details beside a list. It takes the focus when it opens, and gives it back when it closes. */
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
