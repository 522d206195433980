// Kafka's command-line tools, all in one JVM: see test/interop/java/ToolRunner.java.
import { readFileSync } from 'node:fs';
import { devNull } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { javaCommand, QUICK_JVM } from './kafka-install.ts';
import { removeDir, spawnChild, temporaryDir } from './leftovers.ts';
import type { CommandResult } from './run-command.ts';

const CLASSES = {
  'kafka-acls': 'org.apache.kafka.tools.AclCommand',
  'kafka-cluster': 'org.apache.kafka.tools.ClusterTool',
  'kafka-configs': 'org.apache.kafka.tools.ConfigCommand',
  'kafka-console-consumer': 'org.apache.kafka.tools.consumer.ConsoleConsumer',
  'kafka-console-producer': 'org.apache.kafka.tools.ConsoleProducer',
  'kafka-console-share-consumer': 'org.apache.kafka.tools.consumer.ConsoleShareConsumer',
  'kafka-consumer-groups': 'org.apache.kafka.tools.consumer.group.ConsumerGroupCommand',
  'kafka-consumer-perf-test': 'org.apache.kafka.tools.ConsumerPerformance',
  'kafka-delete-records': 'org.apache.kafka.tools.DeleteRecordsCommand',
  'kafka-dump-log': 'org.apache.kafka.tools.DumpLogSegments',
  'kafka-features': 'org.apache.kafka.tools.FeatureCommand',
  'kafka-get-offsets': 'org.apache.kafka.tools.GetOffsetShell',
  'kafka-leader-election': 'org.apache.kafka.tools.LeaderElectionCommand',
  'kafka-log-dirs': 'org.apache.kafka.tools.LogDirsCommand',
  'kafka-producer-perf-test': 'org.apache.kafka.tools.ProducerPerformance',
  'kafka-reassign-partitions': 'org.apache.kafka.tools.reassign.ReassignPartitionsCommand',
  'kafka-share-consumer-perf-test': 'org.apache.kafka.tools.ShareConsumerPerformance',
  'kafka-share-groups': 'org.apache.kafka.tools.consumer.group.ShareGroupCommand',
  'kafka-topics': 'org.apache.kafka.tools.TopicCommand',
  'kafka-transactions': 'org.apache.kafka.tools.TransactionsCommand',
};

export type Tool = keyof typeof CLASSES;

export interface KafkaTools {
  /** Calls run one at a time, in order. */
  run(tool: Tool, args: readonly (string | number)[], inputFile?: string): Promise<CommandResult>;
  close(): Promise<void>;
}

export function startKafkaTools(jvmFlags: readonly string[] = QUICK_JVM): KafkaTools {
  const dir = temporaryDir();
  const { child, exited } = spawnChild(javaCommand(jvmFlags, 'ToolRunner'), { stdio: ['pipe', 'pipe', 'inherit'] });
  const { stdin, stdout } = child;
  if (!stdin || !stdout) throw new Error('The tool runner has no pipes');
  const responses = createInterface(stdout)[Symbol.asyncIterator]();
  const [outFile, errorFile] = [join(dir, 'stdout'), join(dir, 'stderr')];
  let queue: Promise<unknown> = Promise.resolve();

  const run: KafkaTools['run'] = async (tool, args, inputFile = devNull) => {
    stdin.write(`${[inputFile, outFile, errorFile, CLASSES[tool], ...args].join('\0')}\n`);
    const response = await responses.next();
    const stderr = readFileSync(errorFile, 'utf8');
    if (response.done) throw new Error(`The tool runner exited during ${tool}:\n${stderr}`);
    return { exitCode: Number(response.value), stdout: readFileSync(outFile, 'utf8'), stderr };
  };

  return {
    run(...call) {
      const result = queue.then(() => run(...call));
      queue = result.catch(() => {});
      return result;
    },
    async close() {
      child.kill('SIGKILL');
      await exited;
      removeDir(dir);
    },
  };
}
