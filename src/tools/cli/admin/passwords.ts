// Users' SCRAM credentials. A password is salted here, so that it never reaches the broker, and no message repeats it.
import type { Cluster } from '../../../client/cluster.ts';
import { accepted } from '../../../client/rejection.ts';
import { systemRandom } from '../../../platform/random.ts';
import { ErrorCode } from '../../../protocol/error-codes.ts';
import { AlterUserScramCredentials } from '../../../protocol/messages/alter-user-scram-credentials.ts';
import { DescribeUserScramCredentials } from '../../../protocol/messages/describe-user-scram-credentials.ts';
import { MAX_ITERATIONS, MIN_ITERATIONS, SALT_BYTES, SCRAM, saltPassword } from '../../../security/sasl/scram.ts';
import { mistake } from '../definitions/shared.ts';
import type { Changes } from './entities.ts';

type Mechanism = keyof typeof SCRAM;

export function isMechanism(name: string): name is Mechanism {
  return Object.hasOwn(SCRAM, name);
}

export async function passwordLines(cluster: Cluster, user: string | undefined): Promise<string[]> {
  const { results } = await cluster.onAny(async (connection) => {
    const users = user === undefined ? null : [{ name: user }];
    return accepted('describe passwords', await connection.call(DescribeUserScramCredentials, { users }));
  });
  const nameOf = (code: number): string =>
    Object.entries(SCRAM).find(([, scram]) => scram.code === code)?.[0] ?? 'UNKNOWN';
  return results
    .filter(({ errorCode }) => errorCode !== ErrorCode.RESOURCE_NOT_FOUND)
    .map((result) => {
      const { credentialInfos } = accepted(`describe the passwords of ${result.user}`, result);
      const credentials = credentialInfos.map(
        ({ mechanism, iterations }) => `${nameOf(mechanism)}=iterations=${iterations}`,
      );
      return `SCRAM credential configs for user-principal '${result.user}' are ${credentials.join(', ')}`;
    })
    .sort();
}

async function upsertionOf(name: string, mechanism: Mechanism, text: string) {
  const [, count = '-1', password] = /^(?:iterations=(-?\d+),)?password=(.+)$/s.exec(text) ?? [];
  const iterations = count === '-1' ? MIN_ITERATIONS : Number(count);
  if (password === undefined) throw mistake(`Write it like ${mechanism}=[iterations=8192,password=secret].`);
  if (iterations < MIN_ITERATIONS || iterations > MAX_ITERATIONS) {
    throw mistake(`${mechanism} takes from ${MIN_ITERATIONS} to ${MAX_ITERATIONS} iterations.`);
  }
  const salt = systemRandom.bytes(SALT_BYTES);
  const saltedPassword = await saltPassword(SCRAM[mechanism], password, salt, iterations);
  return { name, mechanism: SCRAM[mechanism].code, iterations, salt, saltedPassword };
}

/** Every name in `changes` is a mechanism. Kafka takes one change for a user in each request. */
export async function alterPasswords(cluster: Cluster, name: string, { added, deleted }: Changes): Promise<void> {
  const upsertions = await Promise.all(
    [...added].map(([mechanism, text]) => upsertionOf(name, mechanism as Mechanism, text)),
  );
  const bodies = [
    ...upsertions.map((upsertion) => ({ upsertions: [upsertion] })),
    ...deleted.map((mechanism) => ({ deletions: [{ name, mechanism: SCRAM[mechanism as Mechanism].code }] })),
  ];
  for (const body of bodies) {
    await cluster.onController(async (connection) => {
      accepted(`change the password of ${name}`, (await connection.call(AlterUserScramCredentials, body)).results[0]);
    });
  }
}
