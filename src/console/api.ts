import { createContext } from 'preact';
import { useContext, useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { Reports } from '../http/console/reports.ts';
import type { BrokersPage, HistoryPage } from '../reports/console/brokers.ts';
import type { Pulse } from '../reports/console/page.ts';
import { type Params, withParams } from './location.ts';

const RETRY_MS = 3000;
const UNREACHABLE = 'UNREACHABLE';

interface OfBrokers {
  pulse: Pulse;
  brokers: BrokersPage;
  history: HistoryPage;
}

export type Responses = Reports & { [Name in keyof OfBrokers]: OfBrokers[Name] & { readonly refreshMs?: number } };

export class Failure extends Error {
  readonly code: string;

  constructor(code: string, message: string) {
    super(message);
    this.code = code;
  }

  get wantsLogin(): boolean {
    return this.code === 'KLAMM_AUTHENTICATION_FAILED';
  }

  /** After a retriable failure, the page goes on showing the last response. */
  get isRetriable(): boolean {
    return this.code === UNREACHABLE || this.code === 'KLAMM_NOT_READY';
  }
}

const unreachable = (): Failure => new Failure(UNREACHABLE, 'Klamm does not respond. Check that it is still running.');

export async function ask<Response>(name: string, params: Params, init: RequestInit = {}): Promise<Response> {
  // The URL is not relative to the page's own address, which may hold a user and a password.
  const url = new URL(`api/console/${name}`, location.origin + location.pathname);
  url.search = withParams(new URLSearchParams(), params).toString();
  const body = await fetch(url, { ...init, headers: { 'klamm-console': '1' } })
    .then((response) => response.json())
    .catch(() => {
      throw unreachable();
    });
  if (body.error) throw new Failure(body.error.code, body.error.message);
  return body;
}

export const Source = createContext<Pulse | undefined>(undefined);
/** Whether there are several brokers, so that a page must say which it means. */
export const useIsCluster = (): boolean => (useContext(Source)?.brokerIds.length ?? 0) > 1;
export const Paused = createContext(false);

export interface Asking<Report> {
  readonly report: Report | undefined;
  readonly failure: Failure | undefined;
  /** The report is for earlier arguments. */
  readonly isStale: boolean;
  reload(): void;
}

interface Options<Report> {
  /** The report is requested only once. */
  readonly isStill?: boolean;
  /** Nothing is requested for now. */
  readonly isIdle?: boolean;
  readonly atLeastMs?: number;
  /** A broker that hangs gives no error, so a response that takes longer counts as a failure until it comes. */
  readonly lateMs?: number;
  readonly follow?: Follow<Report> | undefined;
}

/** The page requests only what is new, and merges that with what it has. */
export interface Follow<Report> {
  params(last: Report): Params;
  /** Gives undefined if what the page has is out of date, and it is then requested anew. */
  merge(last: Report, next: Report): Report | undefined;
}

/** Asks again as often as the response allows, but not while the page is paused or out of sight. */
export function useReport<Name extends keyof Responses>(
  name: Name,
  params: Params = {},
  options: Options<Responses[Name]> = {},
): Asking<Responses[Name]> {
  const { isStill = false, isIdle = false, lateMs } = options;
  const latest = useRef(options);
  latest.current = options;
  const [state, setState] = useState<{ key: string; report?: Responses[Name] | undefined; failure?: Failure }>();
  const [reloads, setReloads] = useState(0);
  const isPaused = useRef(false);
  isPaused.current = useContext(Paused);
  const key = JSON.stringify([name, params, isStill, isIdle]);

  useLayoutEffect(() => {
    if (isIdle) return setState(undefined);
    const abort = new AbortController();
    let timer: ReturnType<typeof setTimeout> | undefined;
    let last: Responses[Name] | undefined;
    const whenWatched = (): void => {
      if (document.hidden || isPaused.current) timer = setTimeout(whenWatched, 250);
      else void load();
    };
    async function load(): Promise<void> {
      const late = lateMs && setTimeout(() => setState({ key, report: last, failure: unreachable() }), lateMs);
      try {
        const { follow, atLeastMs = 1000 } = latest.current;
        const more = last && follow?.params(last);
        const next = await ask<Responses[Name]>(name, { ...params, ...more }, { signal: abort.signal });
        if (abort.signal.aborted) return;
        last = last && follow ? follow.merge(last, next) : next;
        if (!last) return void load();
        setState({ key, report: last });
        if (!isStill) timer = setTimeout(whenWatched, Math.max(atLeastMs, next.refreshMs ?? 0));
      } catch (error) {
        if (abort.signal.aborted) return;
        const failure = error as Failure;
        if (!failure.isRetriable) last = undefined;
        setState({ key, report: last, failure });
        // Asking again would fill the broker's log with denials.
        const isDenied = failure.wantsLogin || failure.code === 'KLAMM_FORBIDDEN';
        if (failure.isRetriable || !(isStill || isDenied)) timer = setTimeout(whenWatched, RETRY_MS);
      } finally {
        clearTimeout(late);
      }
    }
    void load();
    return () => {
      abort.abort();
      clearTimeout(timer);
    };
  }, [key, reloads]);

  const isStale = state?.key !== key;
  return {
    report: state?.report,
    failure: isStale ? undefined : state?.failure,
    isStale,
    reload: () => setReloads((count) => count + 1),
  };
}
