import type { Command } from 'commander';
import { defineAcceptLoss } from './definitions/accept-loss.ts';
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
import { emptyProgram } from './shell.ts';

/** Every command. A definition imports its work only when it runs, so that no command pays for another. */
export function createProgram(): Command {
  const program = emptyProgram();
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
  defineAcceptLoss(program);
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
