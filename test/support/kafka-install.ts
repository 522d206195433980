// What scripts/install-interop.sh has installed. `npm test` imports none of this.
import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';

const CACHE = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'klamm', 'interop');

/** A JVM that starts soon and stays small, at some cost in its top speed. */
export const QUICK_JVM = ['-Xmx400M', '-XX:+UseSerialGC', '-XX:TieredStopAtLevel=1', '-XX:-UsePerfData'];

type Installed =
  | 'kafka'
  | 'kafka-4.3'
  | 'launchers'
  | 'mirror-maker'
  | 'spring-boot'
  | 'jmx-exporter'
  | 'promtool'
  | 'jest'
  | 'pytest'
  | 'python'
  | 'schema-registry'
  | 'minio'
  | 'hdfs'
  | 'httpfs'
  | 'etcd-3.6'
  | 'etcd'
  | 'released';

export function installed(name: Installed): string {
  const dir = join(CACHE, name);
  if (!existsSync(dir)) throw new Error(`${dir} is missing. Run scripts/install-interop.sh.`);
  return dir;
}

/** The command that runs one of Kafka's classes, or one from test/interop/java. */
export function javaCommand(flags: readonly string[], className: string, ...args: string[]): string[] {
  return javaCommandOn('kafka', flags, className, ...args);
}

export function javaCommandOn(
  kafka: Installed,
  flags: readonly string[],
  className: string,
  ...args: string[]
): string[] {
  const classPath = [join(installed('launchers'), 'launchers.jar'), join(installed(kafka), '*')].join(delimiter);
  return ['java', ...flags, '-cp', classPath, className, ...args];
}
