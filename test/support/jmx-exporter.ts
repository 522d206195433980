// Prometheus's JMX exporter, loaded into a Kafka that is running.
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type BrokerProcess, HOST } from './broker-process.ts';
import { installed } from './kafka-install.ts';
import { httpUrlOf } from './metrics.ts';
import { outputOf, runCommand } from './run-command.ts';

const RULES = fileURLToPath(new URL('../interop/jmx-exporter/rules.yml', import.meta.url));

/** Where either broker's metrics are. Call it once for each start of Kafka. */
export async function metricsUrlOf(broker: BrokerProcess): Promise<string> {
  if (broker.kind === 'klamm') return `${await httpUrlOf(broker)}/metrics`;
  const probe = createServer().listen(0, HOST);
  await once(probe, 'listening');
  const address = `${HOST}:${(probe.address() as AddressInfo).port}`;
  await once(probe.close(), 'close');
  const agent = join(installed('jmx-exporter'), 'jmx_prometheus_javaagent.jar');
  await outputOf(runCommand(['jcmd', `${broker.pid}`, 'JVMTI.agent_load', agent, `"${address}:${RULES}"`]));
  return `http://${address}/metrics`;
}
