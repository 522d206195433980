import { useLayoutEffect, useState } from 'preact/hooks';
import { Icon } from './icon.tsx';

const KEY = 'klamm-theme';
const systemTheme = (): string => (matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light');

/** A browser may reject storage, and then the choice lasts as long as the page. */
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
