import { type Command, Option } from 'commander';
import { type ConnectFlags, withConnectFlags } from './shared.ts';

export interface MetricsFlags extends ConnectFlags {
  json?: boolean;
  value?: boolean;
}

const NOTES = `
A name is one of Kafka's JMX names or a Prometheus name. Both take * and ?.

Examples:
  klamm metrics
  klamm metrics kafka.log:type=Log,name=NumLogSegments,topic=settlements,partition=0 --value
  klamm metrics 'kafka.log:type=LogCleanerManager,*'
  klamm metrics '*consumergroup*' --json`;

export function defineMetrics(program: Command): void {
  const command = program
    .command('metrics')
    .description("print a running Klamm's metrics")
    .argument('[name...]', 'the metrics to print (default: all)');
  withConnectFlags(command)
    .option('--json', 'print JSON, with both names of each metric')
    .addOption(new Option('--value', 'print only the values, one on a line').conflicts('json'))
    .addHelpText('after', NOTES)
    .action(async (names: string[], flags: MetricsFlags) => {
      const { metrics } = await import('../metrics.ts');
      await metrics(names, flags);
    });
}
