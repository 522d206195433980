// Puts questions to the brokers of a cluster, over their own connections, since HTTP may be on loopback or off.

import type { BrokerImage } from '../../metadata/brokers.ts';
import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import { sleep } from '../../platform/time/clock.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { ApiVersions } from '../../protocol/messages/api-versions.ts';
import { AskBroker } from '../../protocol/own-messages.ts';
import type { Peers } from '../../replication/peers.ts';
import type { Rights } from '../../security/authorizer.ts';
import type { BrokerContext } from '../../server/context.ts';
import { brokerSource, type SourceOptions } from '../source/broker.ts';
import { type Brokers, type Given, type Question, withCommits } from '../source/source.ts';
import { visibleTo } from '../source/visible.ts';
import { pack, unpack } from './plain-data.ts';

/** The first report after a start may wait for every segment to be inspected. */
const DEFAULT_PATIENCE_MS = 300_000;
/** While an answer is awaited, this is how often it is checked that the broker is not fenced. */
const WATCH_INTERVAL_MS = 250;
const DOWN = 'is down';
const HUNG_UP = 'hung up on the question, as an earlier release does';
/** An earlier release logs a warning for each question, so it is spared the next for this long, or until it restarts. */
const SPARED_MS = 30_000;
const sparedUntilMs = new WeakMap<BrokerImage, number>();

/** Who wants a report, and how. */
export interface Caller extends SourceOptions {
  /** These are set only with ACLs on. Each broker leaves out what they do not allow. */
  readonly rights?: Rights | undefined;
  readonly signal?: AbortSignal | undefined;
  /** A broker that takes longer over one answer counts as absent. */
  readonly patienceMs?: number | undefined;
}

/** What travels with a question. */
export interface Letter extends SourceOptions, Given {
  readonly args: unknown;
}

export interface Reply<Answer> {
  readonly answer: Answer;
  readonly caveats: readonly string[];
}

/** Answers on this broker, for itself or for another. */
export async function answerHere<Args, Answer>(
  broker: BrokerContext,
  question: Question<Args, Answer>,
  { args, commits, ...options }: Letter,
  { rights, signal = new AbortController().signal }: Caller,
): Promise<Reply<Answer>> {
  const own = brokerSource(broker, { ...options, isPartOfWhole: true });
  const source = visibleTo(rights, commits ? withCommits(own, async () => [...commits]) : own);
  const answer = await question.answer({ source, broker, rights, signal }, args as Args);
  return { answer, caveats: [...source.caveats] };
}

class Absence extends KlammError {
  constructor(brokerId: number, cause: string) {
    super('KLAMM_UNREACHABLE', `Broker ${brokerId} ${cause}.`);
  }
}

class AskedBrokers implements Brokers {
  readonly absent = new Map<number, string>();
  readonly caveats = new Set<string>();
  readonly ids: readonly number[];
  readonly #broker: BrokerContext;
  readonly #caller: Caller;

  constructor(broker: BrokerContext, caller: Caller) {
    const { controller, config } = broker;
    const registered = controller.cluster ? controller.image.brokers.keys() : [];
    this.ids = [...new Set([config.nodeId, ...registered])].sort((a, b) => a - b);
    this.#broker = broker;
    this.#caller = caller;
    for (const other of controller.cluster ? controller.image.brokers.values() : []) {
      if (other.id === config.nodeId) continue;
      if (other.fenced) this.#miss(other.id, DOWN);
      else if (broker.machine.clock.monotonicMs() < (sparedUntilMs.get(other) ?? -Infinity))
        this.#miss(other.id, HUNG_UP);
    }
  }

  async askOne<Args, Answer>(id: number, question: Question<Args, Answer>, args: Args, given?: Given): Promise<Answer> {
    if (!this.ids.includes(id))
      throw new KlammError('KLAMM_BAD_USAGE', `There is no broker ${id}. The brokers are ${this.ids.join(', ')}.`);
    const { onlyPartition, amongPartitions, segmentsPerTurn } = this.#caller;
    const letter = { args, onlyPartition, amongPartitions, segmentsPerTurn, ...given };
    const { answer, caveats } = await (id === this.#broker.config.nodeId
      ? answerHere(this.#broker, question, letter, this.#caller)
      : this.#askOther(id, question, letter));
    for (const caveat of caveats) this.caveats.add(this.ids.length > 1 ? `Broker ${id}: ${caveat}` : caveat);
    return answer;
  }

  async askAll<Args, Answer>(question: Question<Args, Answer>, args: Args, given?: Given) {
    const ask = async (brokerId: number) => {
      try {
        return [{ brokerId, answer: await this.askOne(brokerId, question, args, given) }];
      } catch (error) {
        // What this broker itself rejects is the caller's mistake.
        if (brokerId === this.#broker.config.nodeId || !(error instanceof KlammError)) throw error;
        this.#miss(brokerId, `could not answer (${messageOf(error)})`);
        return [];
      }
    };
    return (await Promise.all(this.ids.map(ask))).flat();
  }

  async #askOther<Answer>(id: number, question: Question<never, Answer>, letter: Letter): Promise<Reply<Answer>> {
    const peers = this.#broker.replicas.replication?.peers;
    const known = this.absent.get(id);
    if (known !== undefined || !peers) throw new Absence(id, known ?? DOWN);
    const { rights, signal, patienceMs = DEFAULT_PATIENCE_MS } = this.#caller;
    const request = { question: question.name, user: rights?.user ?? null, host: rights?.host, letter: pack(letter) };
    const ended = new AbortController();
    const wanted = signal ? AbortSignal.any([signal, ended.signal]) : ended.signal;
    const send = async () => {
      if (!question.isLong) return peers.call(id, AskBroker, 0, request, patienceMs);
      const connection = peers.open(id);
      wanted.addEventListener('abort', () => connection.close());
      return connection.send(AskBroker, 0, request, Infinity);
    };
    const response = await Promise.race([
      send().catch((error: unknown) => this.#causeOf(id, peers, error)),
      this.#watch(id, question.isLong ? Infinity : patienceMs, wanted),
    ]).finally(() => ended.abort());
    if (typeof response === 'string') throw this.#miss(id, response);
    if (response.errorCode === ErrorCode.CLUSTER_AUTHORIZATION_FAILED)
      throw this.#miss(id, 'denies this broker ClusterAction on the cluster');
    if (response.errorCode === ErrorCode.UNSUPPORTED_VERSION) throw this.#miss(id, 'runs an earlier release');
    if (response.errorCode === ErrorCode.NONE) return unpack(response.reply);
    throw new KlammError(response.faultCode as KlammError['code'], `Broker ${id}: ${response.faultMessage}`);
  }

  /** Resolves, with the cause, once it is no use waiting. */
  async #watch(id: number, patienceMs: number, signal: AbortSignal): Promise<string> {
    for (let waitedMs = 0; waitedMs < patienceMs; waitedMs += WATCH_INTERVAL_MS) {
      await sleep(this.#broker.machine.clock, WATCH_INTERVAL_MS, signal);
      if (this.#isDown(id)) return DOWN;
    }
    return `did not answer within ${patienceMs / 1000} s`;
  }

  /** An earlier release hangs up on the question, but responds to what it knows. */
  async #causeOf(id: number, peers: Peers, error: unknown): Promise<string> {
    if (!codeOf(error)) throw error;
    const isUp = (): Promise<boolean> => peers.call(id, ApiVersions, 0, {}).then(Boolean, () => false);
    const { controller, machine } = this.#broker;
    const other = controller.image.brokers.get(id);
    if (!other || codeOf(error) !== 'KLAMM_DISCONNECTED' || !(await isUp()))
      return `cannot be reached (${messageOf(error)})`;
    // It may have restarted meanwhile, which is then why it hung up.
    if (controller.image.brokers.get(id) === other) sparedUntilMs.set(other, machine.clock.monotonicMs() + SPARED_MS);
    return HUNG_UP;
  }

  #isDown(id: number): boolean {
    return this.#broker.controller.image.brokers.get(id)?.fenced !== false;
  }

  #miss(id: number, cause: string): Absence {
    if (!this.absent.has(id)) {
      this.absent.set(id, cause);
      this.caveats.add(
        `Broker ${id} ${cause}. Its replicas and disks are left out, as are any groups and transactions that it coordinates.`,
      );
    }
    return new Absence(id, cause);
  }
}

/** Make one for each report: a broker that has failed it once is not asked again. A single node is its only broker. */
export function brokersOf(broker: BrokerContext, caller: Caller = {}): Brokers {
  return new AskedBrokers(broker, caller);
}
