import type { Command } from 'commander';
import { defineAcls } from './definitions/acls.ts';
import {
  defineAcceptLoss,
  defineConfigs,
  defineConsumerGroups,
  defineDeleteRecords,
  defineGetOffsets,
  defineLogDirs,
  defineRelease,
  defineTopics,
} from './definitions/admin.ts';
import { defineApply } from './definitions/apply.ts';
import { defineBackup } from './definitions/backup.ts';
import { defineCluster } from './definitions/cluster.ts';
import { defineCompletion } from './definitions/completion.ts';
import { defineDumpLog } from './definitions/dump-log.ts';
import { defineErase } from './definitions/erase.ts';
import { defineFeatures } from './definitions/features.ts';
import { defineMirror } from './definitions/mirror.ts';
import { defineImport, defineRestore, defineVerify } from './definitions/offline.ts';
import { defineConsume, defineExport, defineProduce, defineRepartition } from './definitions/records.ts';
import { defineLeaderElection, defineReassignPartitions } from './definitions/replicas.ts';
import { defineConsole, defineKeys, defineMetrics, defineReports } from './definitions/reports.ts';
import { defineShareGroups } from './definitions/share-groups.ts';
import { defineStart } from './definitions/start.ts';
import { defineTransactions } from './definitions/transactions.ts';
import { emptyProgram } from './shell.ts';

/** A definition imports its command's code only when it runs, so that no command pays for another. */
export function createProgram(): Command {
  const program = emptyProgram();
  defineStart(program);
  defineReports(program);
  defineConsole(program);
  defineKeys(program);
  defineRepartition(program);
  defineTopics(program);
  defineConfigs(program);
  defineApply(program);
  defineLogDirs(program);
  defineConsumerGroups(program);
  defineShareGroups(program);
  defineTransactions(program);
  defineAcls(program);
  defineReassignPartitions(program);
  defineLeaderElection(program);
  defineFeatures(program);
  defineGetOffsets(program);
  defineDeleteRecords(program);
  defineErase(program);
  defineAcceptLoss(program);
  defineProduce(program);
  defineConsume(program);
  defineExport(program);
  defineVerify(program);
  defineDumpLog(program);
  defineImport(program);
  defineMirror(program);
  defineBackup(program);
  defineRestore(program);
  defineRelease(program);
  defineCluster(program);
  defineMetrics(program);
  defineCompletion(program);
  return program;
}
