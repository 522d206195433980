// Follows each page of docs/guides as a reader would: in an empty directory, from the tarball, with the commands as written.
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { stepsOf } from '../cli/console-steps.ts';
import { installed, QUICK_JVM } from '../support/kafka-install.ts';
import { removeDir, temporaryDir } from '../support/leftovers.ts';
import { outputOf } from '../support/run-command.ts';
import { claimLoopback, openTerminal } from '../support/terminal.ts';
import { ROOT, runIn } from '../support/user-project.ts';

const PORTS = [2379, 2380, 8080, 8083, 9092, 9093, 9094, 9292];
/** These need the machine's network. */
const DOWNLOAD = /^(npm install|mvn) /;

const scratch = temporaryDir();
const prefix = join(scratch, 'global');
let tarball: string;

/** It is packed from the build at hand, since other tests are running that. package.test.ts packs from the source. */
beforeAll(async () => {
  const source = join(scratch, 'source');
  const { scripts: _, ...manifest } = JSON.parse(readFileSync(`${ROOT}package.json`, 'utf8'));
  for (const name of manifest.files) {
    if (existsSync(ROOT + name)) cpSync(ROOT + name, join(source, name), { recursive: true });
  }
  writeFileSync(join(source, 'package.json'), JSON.stringify(manifest));
  tarball = (await outputOf(runIn(source, ['npm', 'pack', '--silent', '--pack-destination', scratch]))).trim();
});
afterAll(() => removeDir(scratch));

/** A block is a terminal's, or else a file that the sentence before it names. So the page has none that goes untried. */
function blocksOf(page: string) {
  return [...page.matchAll(/([^\n]*)\n\n(```(\w*)\n(.*?)^```$)/gms)].map(([, lead, block, language, text]) => {
    if (language === 'console') return { steps: stepsOf(block.replaceAll('\\\n', '')) };
    const name = /\bas `([\w./-]+)`:$/.exec(lead)?.[1];
    if (!name) throw new Error(`No file is named for the block after "${lead}"`);
    return { file: { name, text }, steps: [] };
  });
}

async function setUp() {
  const dir = temporaryDir();
  symlinkSync(join(scratch, tarball), join(dir, tarball));
  mkdirSync(join(prefix, 'lib'), { recursive: true });
  const env = {
    // Those of `npm run` would send npm to the checkout.
    ...Object.fromEntries(
      Object.entries(process.env).filter(([name]) => !/^npm_(config_\w*prefix|package)/.test(name)),
    ),
    PATH: [join(prefix, 'bin'), installed('etcd-3.6'), installed('promtool'), process.env.PATH].join(delimiter),
    JDK_JAVA_OPTIONS: QUICK_JVM.join(' '),
    NODE_EXTRA_CA_CERTS: '',
    npm_config_prefix: prefix,
    npm_config_prefer_offline: 'true',
    npm_config_audit: 'false',
    npm_config_update_notifier: 'false',
  };
  const [online, terminal] = [openTerminal(dir, env), openTerminal(dir, env, await claimLoopback(PORTS))];
  onTestFinished(async () => {
    await Promise.all([online.close(), terminal.close()]);
    removeDir(dir);
  });
  return { dir, run: (command: string) => (DOWNLOAD.test(command) ? online : terminal).run(command) };
}

test.each(readdirSync(`${ROOT}docs/guides`))('the commands of %s print what it shows', async (name) => {
  const page = readFileSync(`${ROOT}docs/guides/${name}`, 'utf8');
  const blocks = blocksOf(page);
  expect(blocks.length * 2).toBe(page.match(/^ *```/gm)?.length);
  const { dir, run } = await setUp();

  for (const { file, steps } of blocks) {
    if (file) writeFileSync(join(dir, file.name), file.text);
    for (const { command, expected } of steps) {
      // The guides share one install of the command.
      if (command.startsWith('npm install -g') && existsSync(join(prefix, 'bin/klamm'))) continue;
      // This build takes half a minute, and install-interop.sh has made it from the same files.
      if (command.includes('-f schema-registry package')) {
        symlinkSync(installed('schema-registry'), join(dir, 'schema-registry/target'));
      } else if (command.includes('# after')) {
        await expect
          .poll(() => run(command), { timeout: 90_000, interval: 300, message: command })
          .toMatchObject(expected);
      } else {
        const result = await run(command);
        expect(result, `${command}\n${result.stderr}`).toMatchObject(expected);
      }
    }
  }
});
