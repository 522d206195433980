// What a page shows while it waits, when it has nothing, and when it fails.
import type { ComponentChildren } from 'preact';
import type { Asking } from '../api.ts';
import { spanOf } from '../format.ts';
import { linkTo } from '../location.ts';

const SLOW_MS = 5000;
const TITLES: Readonly<Record<string, string>> = {
  UNREACHABLE: 'No response',
  KLAMM_NOT_READY: 'The broker is not ready',
  KLAMM_UNREACHABLE: 'That broker does not answer',
  KLAMM_FORBIDDEN: 'You may not see this',
  KLAMM_UNKNOWN_TOPIC: 'No such topic',
  KLAMM_UNKNOWN_PARTITION: 'No such partition',
  KLAMM_UNKNOWN_GROUP: 'No such group',
  KLAMM_SEGMENT_GONE: 'This segment was deleted',
  KLAMM_BAD_SETTING: 'That change would be rejected',
};

/** Reports put commands between backticks, and spell times for the terminal. */
export function Prose({ text }: { text: string }) {
  const parts = text.split(/(`[^`]+`|\d{4}-\d\d-\d\dT[\d:]{8}Z)/).map((part, index) => {
    if (index % 2 === 0) return part;
    if (part.startsWith('`')) return <code key={index}>{part.slice(1, -1)}</code>;
    return (
      <time key={index} dateTime={part}>
        {part.replace('T', ' ').replace('Z', ' UTC')}
      </time>
    );
  });
  return <>{parts}</>;
}

export function Empty({ title, children }: { title: string; children: ComponentChildren }) {
  return (
    <div class="empty">
      <h3>{title}</h3>
      <p>{children}</p>
    </div>
  );
}

/** The browser asks for the user and the password when the page is loaded again. */
export function SignIn() {
  return (
    <div class="empty" role="alert">
      <h3>Sign in again</h3>
      <p>The broker no longer accepts this user and password.</p>
      <button type="button" class="primary" onClick={() => location.reload()}>
        Sign in
      </button>
    </div>
  );
}

export function Loaded<Report>({
  from,
  children,
}: {
  from: Asking<Report>;
  children(report: Report): ComponentChildren;
}) {
  const { report, failure, reload } = from;
  if (report) return <>{children(report)}</>;
  if (failure?.wantsLogin) return <SignIn />;
  if (!failure) {
    return (
      <div class="empty loading" role="status">
        <p>Reading the logs. The first look at a large broker can take a while.</p>
      </div>
    );
  }
  return (
    <div class="empty" role="alert">
      <h3>{TITLES[failure.code] ?? 'That did not work'}</h3>
      <p>
        <Prose text={failure.message} />
      </p>
      {/UNKNOWN/.test(failure.code) ? (
        <a class="button" href={linkTo(/GROUP/.test(failure.code) ? ['groups'] : [])}>
          See what there is
        </a>
      ) : (
        !/GONE|BAD/.test(failure.code) && (
          <button type="button" onClick={reload}>
            Try again
          </button>
        )
      )}
    </div>
  );
}

export function Caveats({ of: report }: { of: { caveats: readonly string[]; refreshMs?: number } | undefined }) {
  const { caveats = [], refreshMs = 0 } = report ?? {};
  const pace = `There are many segments, so to spare the broker this page updates every ${spanOf(refreshMs)}.`;
  const of = refreshMs > SLOW_MS ? [...caveats, pace] : caveats;
  if (of.length === 0) return null;
  return (
    <ul class="caveats" aria-label="Notes">
      {of.map((caveat) => (
        <li key={caveat}>
          <Prose text={caveat} />
        </li>
      ))}
    </ul>
  );
}
