import { Command } from 'commander';
import manifest from '../../package.json' with { type: 'json' };
import { printable } from '../platform/logger.ts';
import { defineCluster } from './definitions/cluster.ts';
import { defineConfigs } from './definitions/configs.ts';
import { defineConsole } from './definitions/console.ts';
import { defineConsume } from './definitions/consume.ts';
import { defineConsumerGroups } from './definitions/consumer-groups.ts';
import { defineDeleteRecords } from './definitions/delete-records.ts';
import { defineDumpLog } from './definitions/dump-log.ts';
import { defineGetOffsets } from './definitions/get-offsets.ts';
import { defineImport } from './definitions/import.ts';
import { defineInsight } from './definitions/insight.ts';
import { defineKeys } from './definitions/keys.ts';
import { defineLogDirs } from './definitions/log-dirs.ts';
import { defineMetrics } from './definitions/metrics.ts';
import { defineProduce } from './definitions/produce.ts';
import { defineRepartition } from './definitions/repartition.ts';
import { defineRestore } from './definitions/restore.ts';
import { defineStart } from './definitions/start.ts';
import { defineTopics } from './definitions/topics.ts';
import { defineVerify } from './definitions/verify.ts';

/** Commander puts a suggestion on a line of its own, and repeats the user's words as they are. */
function oneLine(text: string): string {
  return printable(text.trim().replace('\n(Did', ' (Did')).replace(/[^.)]$/, '$&.');
}

/** Every command. A definition imports its work only when it runs, so that no command pays for another. */
export function createProgram(): Command {
  const program = new Command('klamm')
    .description(manifest.description)
    .version(manifest.version)
    .configureOutput({ outputError: (text, write) => write(`${oneLine(text)} Add --help to see the usage.\n`) });
  defineStart(program);
  defineInsight(program);
  defineConsole(program);
  defineKeys(program);
  defineRepartition(program);
  defineTopics(program);
  defineConfigs(program);
  defineLogDirs(program);
  defineConsumerGroups(program);
  defineGetOffsets(program);
  defineDeleteRecords(program);
  defineProduce(program);
  defineConsume(program);
  defineVerify(program);
  defineDumpLog(program);
  defineImport(program);
  defineRestore(program);
  defineCluster(program);
  defineMetrics(program);
  return program;
}
