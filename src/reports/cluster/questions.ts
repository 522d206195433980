// The questions that a broker answers for the others. This loads with the first of them.

import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import type { RequestOf, ResponseOf } from '../../protocol/api.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import type { AskBroker } from '../../protocol/own-messages.ts';
import type { BrokerContext } from '../../server/context.ts';
import { COMPACT } from '../compact.ts';
import { BROKER_QUESTIONS } from '../console/brokers.ts';
import { PARTITION, RECORDS, SEGMENT } from '../console/replica.ts';
import { SEARCH } from '../console/search.ts';
import { EXAMINE_REPLICAS } from '../doctor/examine.ts';
import { CHANGE_QUESTIONS } from '../explain/broker-change.ts';
import { DISKS } from '../explain/overview.ts';
import { EXPLAIN_SHARE } from '../explain/topic.ts';
import type { Question } from '../source/source.ts';
import { answerHere } from './brokers.ts';
import { pack, unpack } from './plain-data.ts';
import { SOURCE_QUESTIONS } from './source.ts';

/** Brokers of two releases ask each other, so a question whose shape changes gets a new name. */
const QUESTIONS: readonly Question<never, unknown>[] = [
  ...SOURCE_QUESTIONS,
  ...CHANGE_QUESTIONS,
  DISKS,
  EXPLAIN_SHARE,
  EXAMINE_REPLICAS,
  COMPACT,
  ...BROKER_QUESTIONS,
  PARTITION,
  SEGMENT,
  RECORDS,
  SEARCH,
];

/** The sender has ClusterAction, so it is believed about whom it asks for. */
export async function answerBroker(
  broker: BrokerContext,
  { question: name, user, host, letter }: RequestOf<typeof AskBroker>,
  signal: AbortSignal,
): Promise<ResponseOf<typeof AskBroker>> {
  const question = QUESTIONS.find((each) => each.name === name);
  if (!question) return { errorCode: ErrorCode.UNSUPPORTED_VERSION };
  const rights = user === null ? undefined : broker.security.authorizer?.rightsOf(user, host);
  try {
    return { reply: pack(await answerHere(broker, question, unpack(letter), { rights, signal })) };
  } catch (error) {
    const fault =
      error instanceof KlammError
        ? error
        : new KlammError('KLAMM_REFUSED', `${codeOf(error) ?? ''} ${messageOf(error)}`.trim());
    return { errorCode: ErrorCode.INVALID_REQUEST, faultCode: fault.code, faultMessage: fault.message };
  }
}
