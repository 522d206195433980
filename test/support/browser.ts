// Headless Chromium, from the PATH or `KLAMM_CHROMIUM`, with its own calls to the network turned off.
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { type Browser, type BrowserContextOptions, chromium, type Page } from 'playwright-core';
import type { BrokerProcess } from './broker-process.ts';
import { until } from './until.ts';

const NAMES = ['chromium', 'chromium-browser', 'google-chrome'];
const QUIET = ['gpu', 'quic', 'background-networking', 'component-update', 'sync'].map((each) => `--disable-${each}`);
/** Only turns a hang into a failure. */
const PAGE_TIMEOUT_MS = 60_000;

export function launchBrowser(): Promise<Browser> {
  const dirs = (process.env.PATH ?? '').split(delimiter);
  const found = NAMES.flatMap((name) => dirs.map((dir) => join(dir, name))).find((path) => existsSync(path));
  const executablePath = process.env.KLAMM_CHROMIUM ?? found;
  if (!executablePath) throw new Error('Chromium is missing. Run scripts/install-interop.sh, or set KLAMM_CHROMIUM.');
  return chromium.launch({ executablePath, args: QUIET });
}

export interface Tab {
  page: Page;
  /** Uncaught errors, dialogs, breaches of the content security policy, and requests to other origins. */
  faults: string[];
  /** Goes to a fragment, such as `#/groups`. */
  go(fragment: string): Promise<void>;
}

export async function openTab(browser: Browser, url: string, options: BrowserContextOptions = {}): Promise<Tab> {
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, ...options });
  page.setDefaultTimeout(PAGE_TIMEOUT_MS);
  const faults: string[] = [];
  page.on('pageerror', (error) => faults.push(String(error.stack)));
  page.on('dialog', (dialog) => faults.push(`A dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on('console', (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
  page.on('request', (request) => request.url().startsWith(url) || faults.push(`A request for ${request.url()}`));
  return { page, faults, go: async (fragment) => void (await page.goto(url + fragment)) };
}

export async function consoleUrlOf(broker: BrokerProcess): Promise<string> {
  return `${(await until('the HTTP address', () => /"url":"([^"]+)"/.exec(broker.output())))[1]}/`;
}
