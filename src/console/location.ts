// All that a page shows is in the address's fragment, so any view can be shared.
import { useEffect, useState } from 'preact/hooks';

export type Params = Readonly<Record<string, string | number | readonly string[] | null | undefined>>;

export interface Here {
  readonly path: readonly string[];
  readonly query: URLSearchParams;
}

export function withParams(query: URLSearchParams, params: Params): URLSearchParams {
  const changed = new URLSearchParams(query);
  for (const [name, value] of Object.entries(params)) {
    changed.delete(name);
    for (const each of [value ?? []].flat()) changed.append(name, `${each}`);
  }
  return changed;
}

function readHere(): Here {
  const [, path = '', search] = /^#?([^?]*)(.*)$/s.exec(location.hash) ?? [];
  // Topic names need no escapes. Group ids do, so they go in the query.
  return { path: path.split('/').filter(Boolean), query: new URLSearchParams(search) };
}

export function linkTo(path: readonly (string | number)[], params: Params = {}, query = new URLSearchParams()): string {
  const search = withParams(query, params).toString();
  return `#/${path.join('/')}${search && `?${search}`}`;
}

/** Links to this page with some of its arguments changed. Null removes an argument. */
export function linkWith(params: Params): string {
  const { path, query } = readHere();
  return linkTo(path, params, query);
}

/** Typing replaces the history's entry, so that Back does not undo one letter. */
export function change(params: Params, how: 'assign' | 'replace' = 'assign'): void {
  location[how](linkWith(params));
}

export function useHere(): Here {
  const [here, setHere] = useState(readHere);
  useEffect(() => {
    const update = (): void => setHere(readHere());
    addEventListener('hashchange', update);
    update();
    return () => removeEventListener('hashchange', update);
  }, []);
  return here;
}
