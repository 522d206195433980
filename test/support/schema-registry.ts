// Apicurio Registry, as examples/schema-registry builds it. It keeps its schemas in memory.
import { join } from 'node:path';
import { HOST } from './broker-process.ts';
import { installed, QUICK_JVM } from './kafka-install.ts';
import { spawnChild } from './leftovers.ts';

export interface RegistryProcess {
  /** Where it serves Confluent's API. */
  readonly url: string;
  close(): Promise<void>;
}

export async function startRegistry(): Promise<RegistryProcess> {
  const flags = [
    ...QUICK_JVM,
    `-Dquarkus.http.host=${HOST}`,
    '-Dquarkus.http.port=0',
    '-Dregistry.enable.sentry=false',
  ];
  const jar = join(installed('schema-registry'), 'registry-1-runner.jar');
  const { child, exited } = spawnChild(['java', ...flags, '-jar', jar], { stdio: ['ignore', 'pipe', 'pipe'] });
  let output = '';
  const origin = await new Promise<string>((resolve, reject) => {
    const onData = (chunk: Buffer) => {
      output = (output + chunk).slice(-20_000);
      const found = /Listening on: (http:\S+)\s/.exec(output)?.[1];
      if (found) resolve(found);
    };
    for (const stream of [child.stdout, child.stderr]) stream?.on('data', onData);
    void exited.then(() => reject(new Error(`The schema registry ended:\n${output}`)));
  });
  return {
    url: `${origin}/apis/ccompat/v6`,
    async close() {
      child.kill('SIGKILL');
      await exited;
    },
  };
}
