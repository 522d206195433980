// Each broker with its own command line, started as a user would: Klamm's commands, or Kafka's tools in a new JVM.
import assert from 'node:assert/strict';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { javaCommand } from '../../test/support/kafka-install.ts';
import { outputOf, runCommand } from '../../test/support/run-command.ts';
import { KLAMM_COMMAND } from '../../test/support/run-klamm.ts';
import type { Group } from '../line.ts';
import { events } from '../load/events.ts';
import { withTopic } from '../topics.ts';
import { secondsOf } from '../usage.ts';

const RECORDS = 1_000_000;
const VALUE_BYTES = 100;
const TOOLS = { topics: 'TopicCommand', produce: 'ConsoleProducer', consume: 'consumer.ConsoleConsumer' };
/** As `kafka-run-class.sh` starts a tool. */
const TOOL_JVM = ['-Xmx512M', '-server', '-XX:+UseG1GC'];

function commandOf({ kind, address }: BrokerProcess, name: keyof typeof TOOLS, ...args: string[]): string[] {
  const program =
    kind === 'klamm' ? [...KLAMM_COMMAND, name] : javaCommand(TOOL_JVM, `org.apache.kafka.tools.${TOOLS[name]}`);
  return [...program, '--bootstrap-server', address, ...args];
}

export const commands: Group = {
  name: 'commands',
  lines: [
    {
      name: 'everyday',
      measure: (broker, scale) =>
        withTopic(broker, {}, async (topic) => {
          const count = Math.ceil(RECORDS * scale);
          const [sent, received] = [join(broker.scratch, 'sent'), join(broker.scratch, 'received')];
          writeFileSync(sent, Buffer.alloc(count * (VALUE_BYTES + 1), `${events(10_000, VALUE_BYTES).join('\n')}\n`));
          const timed = (command: string[], input?: string) =>
            secondsOf(() => outputOf(runCommand(['sh', '-c', 'exec "$@" > "$0"', received, ...command], input)));

          const describing = await timed(commandOf(broker, 'topics', '--describe', '--topic', topic));
          assert(readFileSync(received, 'utf8').includes('PartitionCount: 1'), 'The topic was not described');
          const writing = await timed(commandOf(broker, 'produce', '--topic', topic), sent);
          const whole = ['--partition', '0', '--offset', 'earliest', '--max-messages', `${count}`];
          const reading = await timed(commandOf(broker, 'consume', '--topic', topic, ...whole));
          assert(readFileSync(received).equals(readFileSync(sent)), 'The lines read back differ from those written');
          for (const file of [sent, received]) rmSync(file);
          return [
            { title: 'topics --describe', unit: 'ms', value: 1000 * describing },
            { title: `produce, ${count} lines of 100 B`, unit: 's', value: writing },
            { title: 'consume, the same into a file', unit: 's', value: reading },
          ];
        }),
    },
  ],
};
