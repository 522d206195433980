// Health checks and set-up containers call Kafka's scripts by name. In the container image each name leads here, as
// `klamm kafka-tool NAME ...`, and gets the command of Klamm's that does the same.
import { type Command, Option } from 'commander';
import { ask } from '../../client/cluster.ts';
import { CLUSTER_ID } from '../../config/definitions/broker.ts';
import type { FirstCredential } from '../../config/first-users.ts';
import { addressText } from '../../config/hosts.ts';
import { Container } from '../../config/images/container.ts';
import { FORMAT_FILE, formattingText, readFormatting } from '../../config/images/format-file.ts';
import { replaceFile } from '../../platform/disk/files.ts';
import { nodeDisk } from '../../platform/disk/node-disk.ts';
import { KlammError } from '../../platform/errors.ts';
import { systemRandom } from '../../platform/random.ts';
import { sleep, systemClock } from '../../platform/time/clock.ts';
import { randomUuid } from '../../platform/uuid.ts';
import { ApiVersions } from '../../protocol/messages/api-versions.ts';
import { Metadata } from '../../protocol/messages/metadata.ts';
import { MIN_ITERATIONS } from '../../security/sasl/scram.ts';
import { withCluster } from './connect.ts';
import { type ConnectFlags, mistake, repeated, whole, withConnectFlags, withOlderNames } from './flags.ts';
import { printLines, remark } from './output.ts';

const RENAMED: Readonly<Record<string, string>> = {
  'console-producer': 'produce',
  'console-consumer': 'consume',
  cluster: 'kafka-cluster',
};
const SCRAM_USER = /^(SCRAM-SHA-(?:256|512))=\[(.*)\]$/s;
const READY_POLL_MS = 500;

const describeCluster = ask(
  'describe the cluster',
  Metadata,
  { topics: [], allowAutoTopicCreation: false },
  (body) => ({
    ...body,
    errorCode: 0,
  }),
);

function apiVersions(flags: ConnectFlags): Promise<void> {
  return withCluster(flags, async (cluster) => {
    for (const broker of (await cluster.onAny(describeCluster)).brokers) {
      const { apiKeys } = await cluster.onBroker(broker.nodeId, (connection) => connection.send(ApiVersions, 0, {}));
      await printLines([
        `${addressText(broker)} (id: ${broker.nodeId} rack: ${broker.rack}) -> (`,
        ...apiKeys.map(({ apiKey, minVersion, maxVersion }) => `\t(${apiKey}): ${minVersion} to ${maxVersion}`),
        ')',
      ]);
    }
  });
}

async function awaitBrokers(count: number, seconds: number, flags: ConnectFlags): Promise<void> {
  const endMs = systemClock.monotonicMs() + seconds * 1000;
  for (;;) {
    try {
      const { brokers } = await withCluster(flags, (cluster) => cluster.onAny(describeCluster));
      if (brokers.length >= count) return;
      throw new KlammError('KLAMM_TIMEOUT', `The cluster has ${brokers.length} brokers, and not ${count}.`);
    } catch (error) {
      if (systemClock.monotonicMs() >= endMs) throw error;
    }
    await sleep(systemClock, READY_POLL_MS);
  }
}

/** Reads `SCRAM-SHA-512=[name=NAME,password=PASSWORD]`. No message repeats the text. */
function credentialOf(text: string, user?: string): FirstCredential {
  const [, mechanism, list = ''] = SCRAM_USER.exec(text.trim()) ?? [];
  const pairs = list.split(',').map((pair) => /^\s*(\w+)="?(.*?)"?\s*$/s.exec(pair)?.slice(1) ?? ['', '']);
  const { name = user, password, iterations, ...others } = Object.fromEntries(pairs) as Record<string, string>;
  if (!name || !password || Object.keys(others).length > 0) {
    throw mistake(`Write each password like SCRAM-SHA-512=[${user ? '' : 'name=NAME,'}password=PASSWORD].`);
  }
  if (iterations)
    remark(`Warning: a first user gets ${MIN_ITERATIONS} iterations. kafka-configs can change that later.`);
  return { name, mechanism: mechanism as FirstCredential['mechanism'], password };
}

async function leaveForStart(added: readonly FirstCredential[], clusterId?: string): Promise<void> {
  const container = new Container(process.env.KLAMM_IMAGE_ROOT);
  if (!container.isImage) throw mistake("This works only in Klamm's container image.");
  const earlier = readFormatting(container);
  const text = formattingText({
    clusterId: clusterId ?? earlier.clusterId,
    credentials: [...earlier.credentials, ...added],
  });
  await replaceFile(nodeDisk, container.path(FORMAT_FILE), text);
  remark('Klamm applies this to a new directory when it starts. That start has to be in this container.');
}

function format({ clusterId, addScram = [] }: { clusterId?: string; addScram?: string[] }): Promise<void> {
  if (clusterId && !CLUSTER_ID.test(clusterId)) throw mistake('A cluster id takes up to 64 letters, digits and _-=+/.');
  return leaveForStart(
    addScram.map((text) => credentialOf(text)),
    clusterId,
  );
}

function defineTools(program: Command): void {
  withConnectFlags(program.command('broker-api-versions')).action(apiVersions);

  const id = program.command('kafka-cluster').command('cluster-id').option('-b <host:port>');
  withOlderNames(withConnectFlags(id), { '--config': '--command-config' });
  id.action((flags: ConnectFlags & { b?: string }) =>
    withCluster({ ...flags, bootstrapServer: flags.b ?? flags.bootstrapServer }, async (cluster) =>
      printLines([`Cluster ID: ${(await cluster.onAny(describeCluster)).clusterId}`]),
    ),
  );

  const quorum = withConnectFlags(program.command('metadata-quorum'));
  quorum
    .command('describe')
    .requiredOption('--status')
    .action(() =>
      withCluster(quorum.opts<ConnectFlags>(), async (cluster) => {
        const { clusterId, controllerId } = await cluster.onAny(describeCluster);
        await printLines([`ClusterId:              ${clusterId}`, `LeaderId:               ${controllerId}`]);
      }),
    );

  program
    .command('cub')
    .alias('ub')
    .command('kafka-ready')
    .argument('<brokers>', 'how many to wait for', whole(1))
    .argument('<seconds>', 'how long to wait', whole(0))
    .requiredOption('-b, --bootstrap-server <host:port>')
    .option('-c, --command-config <file>')
    .action(awaitBrokers);

  const storage = program.command('storage');
  storage.command('random-uuid').action(() => printLines([randomUuid(systemRandom)]));
  storage
    .command('format')
    .option('-t, --cluster-id <id>')
    .option('-S, --add-scram <user>', 'a first user; can be repeated', repeated)
    .option('-c, --config <file>', "the start reads the broker's configs")
    .option('-g, --ignore-formatted', 'a formatted directory is always left alone')
    .option('-s, --standalone', 'a single node always is')
    .option('-N, --no-initial-controllers', 'Klamm has none')
    .action(format);

  // The entry point sends `kafka-configs --zookeeper` here if it comes before the broker's start.
  program
    .command('zookeeper-users')
    .requiredOption('--zookeeper <address>')
    .requiredOption('--alter')
    .addOption(new Option('--entity-type <type>').choices(['users']).makeOptionMandatory())
    .requiredOption('--entity-name <name>')
    .requiredOption('--add-config <passwords>')
    .action(({ entityName, addConfig }: { entityName: string; addConfig: string }) =>
      leaveForStart(addConfig.split(/(?<=\]),\s*/).map((text) => credentialOf(text, entityName))),
    );
}

/** Kafka's tools take any start of a flag that is unique, as in `--replication 1`. `--partition` long was. */
function spelledOut(word: string, commands: readonly Command[]): string {
  const options = commands.flatMap((command) => command.options);
  const matches = options.filter(({ long }) => word.startsWith('--') && long?.startsWith(word));
  const shortest = matches.map(({ long = '' }) => long).sort((a, b) => a.length - b.length)[0] ?? word;
  return matches.length === 1 || word === '--partition' ? shortest : word;
}

/** Rewrites `process.argv` to the command that stands for the tool which it names. */
export function actAsKafkaTool(program: Command): void {
  defineTools(program);
  const [tool = '', ...words] = process.argv.slice(3);
  const bare = tool.replace(/^kafka-|\.sh$/g, '');
  const name = RENAMED[bare] ?? bare;
  const command = program.commands.find((each) => each.name() === name || each.alias() === name);
  if (!command) {
    remark(`Klamm's image has no ${tool}. Run it from one of Kafka's images, against this broker.`);
    process.exit(1);
  }
  // Kafka's tools pass over stray words, such as an `|| exit 1` that no shell has read.
  const named = [command, ...command.commands.filter((each) => words.includes(each.name()))];
  for (const each of named) each.allowExcessArguments();
  process.argv.splice(2, Infinity, name, ...words.map((word) => spelledOut(word, named)));
}
