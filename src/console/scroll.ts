// A page is drawn after the browser has tried to restore its place, so the place is kept in the history's entry.
const SETTLE_MS = 200;
const GIVE_UP_MS = 3000;

let stopWaiting = (): void => {};

export function keepScrollPlaces(): void {
  let timer: ReturnType<typeof setTimeout> | undefined;
  const note = (): void => history.replaceState({ scrollY }, '');
  // Browsers limit how often an entry may be replaced, so the position is noted only once scrolling pauses.
  addEventListener('scroll', () => {
    clearTimeout(timer);
    timer = setTimeout(note, SETTLE_MS);
  });
  // A note that is still due would overwrite the place of the entry that has just been reached.
  addEventListener('popstate', () => clearTimeout(timer));
  addEventListener('click', note, { capture: true });
}

/** A new page starts at the top. After Back or Forward, the old position returns once the page is long enough. */
export function restoreScrollPlace(): void {
  stopWaiting();
  const top: number = history.state?.scrollY ?? 0;
  const growth = new ResizeObserver(() => {
    if (document.documentElement.scrollHeight - innerHeight < top - 1) return;
    scrollTo(0, top);
    stopWaiting();
  });
  const timer = setTimeout(() => growth.disconnect(), GIVE_UP_MS);
  stopWaiting = () => {
    growth.disconnect();
    clearTimeout(timer);
  };
  if (top === 0) scrollTo(0, 0);
  else growth.observe(document.querySelector('main') ?? document.body);
}

/** A list's buttons are below it, and its next page is read from above. The focus goes along, to stay in sight. */
export function showListTop({ currentTarget }: Event): void {
  const list = (currentTarget as Element).closest<HTMLElement>('.card');
  if (!list) return;
  list.tabIndex = -1;
  list.focus({ preventScroll: true });
  if (list.getBoundingClientRect().top < 0) list.scrollIntoView();
}
