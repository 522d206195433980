import { parseTime } from '../../../config/units.ts';
import { KlammError } from '../../../platform/errors.ts';
import { printable } from '../../../platform/logger.ts';
import { systemRandom } from '../../../platform/random.ts';
import { systemClock } from '../../../platform/time/clock.ts';
import { brokerRecords, type RecordSource, type ScanOptions } from '../../../reports/keys/record-source.ts';
import { type KeyHistory, type KeyRecord, reportKey, reportKeys } from '../../../reports/keys/reports.ts';
import { reportFailure } from '../admin/print.ts';
import { propertiesOf, withCluster } from '../connect.ts';
import type { KeysFlags } from '../definitions/keys.ts';
import { mistake } from '../definitions/shared.ts';
import { printJson, printLines, remark, write } from '../output.ts';
import { showProgress } from '../progress.ts';
import { historyLines, keyOf, keysLines } from './keys-text.ts';
import { bytesField, recordFields } from './record-json.ts';

function keyIn({ key, keyHex, value }: KeysFlags): Buffer | undefined {
  if (key !== undefined) return Buffer.from(key);
  if (keyHex === undefined && value) throw mistake('--value needs --key or --key-hex.');
  if (keyHex === undefined) return undefined;
  if (!/^(0x)?([\da-f]{2})*$/i.test(keyHex)) throw mistake('--key-hex takes pairs of hex digits, as in 00ff.');
  return Buffer.from(keyHex.replace(/^0x/i, ''), 'hex');
}

async function openDirectory(path: string, flags: KeysFlags): Promise<RecordSource> {
  if ((flags.bootstrapServer ?? flags.commandConfig ?? flags.commandProperty) !== undefined) {
    throw mistake('A path is read without a broker. Give a topic in its place, or leave out the flags for a broker.');
  }
  const [{ DirectorySource }, { directoryRecords }, { nodeDisk }] = await Promise.all([
    import('../../../reports/directory/source.ts'),
    import('../../../reports/keys/directory-records.ts'),
    import('../../../platform/disk/node-disk.ts'),
  ]);
  const directory = new DirectorySource({ disk: nodeDisk, clock: systemClock, path });
  const topic = directory.only?.topic ?? flags.topic;
  if (topic === undefined) throw mistake('A log directory holds many topics. Add --topic.');
  if (topic !== (flags.topic ?? topic)) throw mistake(`${path} belongs to the topic ${topic}. Leave out --topic.`);
  const source = await directoryRecords(nodeDisk, directory, topic);
  if (directory.only) return narrowed(source, directory.only.partition);
  for (const caveat of directory.caveats) if (caveat.includes('more partitions')) remark(caveat);
  return source;
}

function narrowed(source: RecordSource, only: number | undefined): RecordSource {
  const partitions = source.partitions.filter(({ partition }) => partition === (only ?? partition));
  if (partitions.length > 0 || source.caveats.size > 0) return { ...source, partitions };
  throw mistake(`${source.topic} has no partition ${only} here. Leave out --partition to read all.`);
}

function printHistory(topic: string, key: Buffer, found: KeyHistory, flags: KeysFlags): Promise<void> {
  const { latest } = found;
  if (!latest || (flags.value && !latest.value)) {
    throw new KlammError(
      'KLAMM_NO_SUCH_KEY',
      `${topic} has ${latest ? 'a tombstone as the latest' : 'no'} record with that key.`,
    );
  }
  if (flags.value && latest.value)
    return write(process.stdout.isTTY ? `${printable(`${latest.value}`)}\n` : latest.value);
  if (!flags.json) return printLines(historyLines(key, found, latest));
  const fields = (record: KeyRecord): object => ({
    partition: record.partition,
    ...recordFields(record),
    valueBytes: record.valueBytes,
  });
  return printJson({ topic, ...found, latest: fields(latest), history: found.history.map(fields) });
}

export async function keys(subject: string, flags: KeysFlags): Promise<void> {
  const key = keyIn(flags);
  const sinceMs = flags.fromTime === undefined ? undefined : Math.max(0, parseTime(flags.fromTime, Date.now()));
  const progress = showProgress('Offsets read');
  const options: ScanOptions = { sinceMs, onProgress: progress.update };

  async function report(whole: RecordSource): Promise<void> {
    const source = narrowed(whole, flags.partition);
    const { topic, caveats } = source;
    const finish = (): void => {
      progress.clear();
      caveats.forEach(reportFailure);
    };
    if (key) return printHistory(topic, key, await reportKey(source, options, key, flags.top).finally(finish), flags);
    const found = await reportKeys(source, options, flags.top, systemRandom).finally(finish);
    if (!flags.json) return printLines(keysLines(topic, found));
    const hottest = found.hottest.map((count) => ({ ...bytesField('key', keyOf(count)), ...count, start: undefined }));
    return printJson({ topic, ...found, hottest });
  }

  if (/[/\\]|^\.\.?$/.test(subject)) return report(await openDirectory(subject, flags));
  if (flags.topic !== undefined) throw mistake(`--topic goes with a path. Write ./${subject} if that is a directory.`);
  await withCluster(propertiesOf(flags), async (cluster) => report(await brokerRecords(cluster, subject, sinceMs)));
}
