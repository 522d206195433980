// Every way to connect to a secured broker, for real clients to try.
import { PASSWORD_MECHANISMS, type PasswordMechanism } from '../../src/config/definitions/security.ts';
import { aclOf, addUser, grant, type ListenerName, type Secured } from './secured.ts';

export interface WayIn {
  readonly name: string;
  readonly listener: ListenerName;
  readonly protocol: 'SSL' | 'SASL_PLAINTEXT' | 'SASL_SSL';
  readonly mechanism?: PasswordMechanism;
}

export const LOGINS: WayIn[] = (['SASL_PLAINTEXT', 'SASL_SSL'] as const).flatMap((protocol) =>
  PASSWORD_MECHANISMS.map((mechanism) => ({
    name: `${protocol}-${mechanism}`,
    listener: protocol,
    protocol,
    mechanism,
  })),
);
export const MUTUAL: WayIn = { name: 'mutual-TLS', listener: 'MUTUAL', protocol: 'SSL' };
export const WAYS_IN: WayIn[] = [{ name: 'SSL', listener: 'SSL', protocol: 'SSL' }, MUTUAL, ...LOGINS];
/** Its logins last two seconds. */
export const REAUTH: WayIn = {
  name: 'reauth',
  listener: 'REAUTH',
  protocol: 'SASL_PLAINTEXT',
  mechanism: 'SCRAM-SHA-256',
};

/** Lets `alice`, and the certificate that this returns, write and read the topics and groups that begin with `in-`. */
export async function letAliceIn({ broker, pki }: Secured) {
  await addUser(broker, 'alice');
  const rights = ['Read Topic in-*', 'Write Topic in-*', 'Read Group in-*'];
  await grant(
    broker,
    ['alice', 'CN=alice'].flatMap((user) => rights.map((words) => aclOf(user, words))),
  );
  return pki.issue({ CN: 'alice' });
}

/** What Kafka tells a client with a wrong password. */
export function wrongPasswordMessage({ mechanism }: WayIn): string {
  return mechanism === 'PLAIN'
    ? 'Authentication failed: Invalid username or password'
    : `Authentication failed during authentication due to invalid credentials with SASL mechanism ${mechanism}`;
}
