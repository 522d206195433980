import { existsSync, lstatSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { startKlamm } from '../support/broker-process.ts';

test.runIf(process.platform === 'linux')(
  'the link that stops Kafka leads somewhere only while Klamm runs',
  async () => {
    const broker = await startKlamm();
    onTestFinished(() => broker.close());
    const link = join(broker.directory, '__cluster_metadata-0', 'in-use-by-klamm.cleaned');
    expect(existsSync(link)).toBe(true);
    await broker.kill();
    expect([existsSync(link), lstatSync(link).isSymbolicLink()]).toEqual([false, true]);
    await broker.start();
    expect(existsSync(link)).toBe(true);
    await broker.stop();
    expect(lstatSync(link, { throwIfNoEntry: false })).toBeUndefined();
  },
);
