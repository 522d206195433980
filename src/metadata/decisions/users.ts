import type { RequestOf } from '../../protocol/api.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import type { AlterUserScramCredentials } from '../../protocol/messages/alter-user-scram-credentials.ts';
import { keysOf, MAX_ITERATIONS, MIN_ITERATIONS, scramWithCode } from '../../security/sasl/scram.ts';
import type { Decision } from '../controller.ts';
import type { MetadataImage } from '../image.ts';
import type { MetadataRecord } from '../records.ts';
import { type Outcome, repeated, SUCCESS } from './outcome.ts';

export type UserChanges = RequestOf<typeof AlterUserScramCredentials>;
type Change = UserChanges['deletions' | 'upsertions'][number];

/** Of `metadata.version`: Kafka 3.5's. */
const FIRST_LEVEL_WITH_SCRAM = 11;
const MAX_USERS = 100_000;
const MAX_SALT_BYTES = 1024;

const rejection = (errorCode: number, errorMessage: string): Outcome => ({ errorCode, errorMessage });
const unacceptable = (message: string): Outcome => rejection(ErrorCode.UNACCEPTABLE_CREDENTIAL, message);

function recordFor({ level, access }: MetadataImage, change: Change, hasRoom: boolean): MetadataRecord | Outcome {
  const { name, mechanism } = change;
  const scram = scramWithCode(mechanism);
  if (level < FIRST_LEVEL_WITH_SCRAM) {
    return rejection(ErrorCode.UNSUPPORTED_VERSION, 'The current metadata.version does not support SCRAM');
  }
  if (name === '') return unacceptable('Username must not be empty');
  if (!scram) return rejection(ErrorCode.UNSUPPORTED_SASL_MECHANISM, 'Unknown SCRAM mechanism');
  if (!('salt' in change)) {
    if (access.users.get(name)?.has(mechanism)) return { type: 'RemoveUserScramCredential', name, mechanism };
    return rejection(ErrorCode.RESOURCE_NOT_FOUND, 'Attempt to delete a user credential that does not exist');
  }
  const { salt, iterations, saltedPassword } = change;
  if (iterations < MIN_ITERATIONS) return unacceptable('Too few iterations');
  if (iterations > MAX_ITERATIONS) return unacceptable('Too many iterations');
  if (salt.length > MAX_SALT_BYTES) return unacceptable(`The salt has more than ${MAX_SALT_BYTES} bytes`);
  if (saltedPassword.length !== scram.keyBytes)
    return unacceptable(`The salted password needs ${scram.keyBytes} bytes`);
  if (!hasRoom && !access.users.has(name)) {
    return rejection(ErrorCode.POLICY_VIOLATION, `There can be at most ${MAX_USERS} users. Delete some.`);
  }
  const { storedKey, serverKey } = keysOf(scram, saltedPassword);
  return { type: 'UserScramCredential', name, mechanism, salt, iterations, storedKey, serverKey };
}

/** As in Kafka, a request may name a user only once, even for two mechanisms. The salts are kept, not copied. */
export function decideUserChanges(
  image: MetadataImage,
  request: UserChanges,
): Decision<(Outcome & { user: string })[]> {
  const changes = [...request.deletions, ...request.upsertions];
  const twice = repeated(changes.map(({ name }) => name));
  const duplicate = rejection(
    ErrorCode.DUPLICATE_RESOURCE,
    'A user credential cannot be altered twice in the same request',
  );
  const records: MetadataRecord[] = [];
  const outcomes = new Map<string, Outcome>();
  for (const change of changes) {
    const hasRoom = image.access.users.size + records.length < MAX_USERS;
    const decided = twice.has(change.name) ? duplicate : recordFor(image, change, hasRoom);
    if ('type' in decided) records.push(decided);
    outcomes.set(change.name, 'type' in decided ? SUCCESS : decided);
  }
  return { records, result: Array.from(outcomes, ([user, outcome]) => ({ user, ...outcome })) };
}
