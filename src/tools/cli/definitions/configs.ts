import { type Command, Option } from 'commander';
import { repeated } from '../options.ts';
import { type ConnectFlags, reject, withConnectFlags } from './shared.ts';

const NOTES = `
Examples:
  klamm configs --describe --topic orders --all
  klamm configs --alter --topic orders --add-config 'retention.ms=86400000,cleanup.policy=[compact,delete]'
  klamm configs --alter --user alice --add-config 'SCRAM-SHA-512=[password=secret]'
  klamm configs --alter --client-defaults --add-config producer_byte_rate=1048576`;

export interface ConfigsFlags extends ConnectFlags {
  describe?: true;
  alter?: true;
  all?: true;
  addConfig?: string;
  addConfigFile?: string;
  deleteConfig?: string[];
  entityType?: string[];
  /** Null stands for an --entity-default, which takes a name's place in the order. */
  entityName?: (string | null)[];
  topic?: string;
  broker?: string;
  brokerDefaults?: true;
  brokerLogger?: string;
  user?: string;
  userDefaults?: true;
  client?: string;
  clientDefaults?: true;
  ip?: string;
  ipDefaults?: true;
  group?: string;
  clientMetrics?: string;
}

export function defineConfigs(program: Command): void {
  const types = 'topics, brokers, users, clients, ips, groups, broker-loggers or client-metrics';
  const command = program
    .command('configs')
    .description('show and change configs, quotas and passwords, as kafka-configs does')
    .option('--describe', 'show what has been set')
    .option('--alter', 'add or delete configs')
    .option('--all', 'describe defaults and static configs too')
    .option('--add-config <configs>', 'as in a=1,b=[x,y]; brackets keep commas in a value')
    .addOption(new Option('--add-config-file <file>', 'a properties file of configs to add').conflicts('addConfig'))
    .option('--delete-config <names>', 'configs to take back, with commas between; can be repeated', repeated)
    .option('--entity-type <type>', `${types}; users and clients can be combined`, repeated)
    .option('--entity-name <name>', 'the entity of that type', repeated)
    .option('--entity-default', 'the defaults of that type')
    .option('--topic <name>', 'short for --entity-type topics --entity-name')
    .option('--broker <id>', 'one broker')
    .option('--broker-defaults', 'all brokers')
    .option('--broker-logger <id>', "one broker's loggers")
    .option('--user <name>', "a user's quotas and passwords")
    .option('--user-defaults', 'the quotas of users who have none of their own')
    .option('--client <id>', "a client id's quotas")
    .option('--client-defaults', 'the quotas of client ids that have none of their own')
    .option('--ip <address>', "an address's connection quota")
    .option('--ip-defaults', 'the connection quota of addresses that have none of their own')
    .option('--group <id>', "a group's configs")
    .option('--client-metrics <name>', 'a subscription to client metrics');
  command.on('option:entity-default', () => {
    command.setOptionValue('entityName', [...(command.getOptionValue('entityName') ?? []), null]);
  });
  reject(withConnectFlags(command), {
    '--bootstrap-controller <address>': 'use --bootstrap-server',
    '--zookeeper <address>': 'use --bootstrap-server',
  })
    .addHelpText('after', NOTES)
    .action(async (flags: ConfigsFlags) => (await import('../admin/configs.ts')).configs(flags));
}
