import assert from 'node:assert/strict';
import { inlineRunner } from '../../src/platform/threads/jobs.ts';
import type { Settings } from '../support/broker-requests.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { MemoryDisk, systemError } from '../support/memory-disk.ts';
import { type SeededRandom, seededRandom } from '../support/random.ts';
import { testMachine } from '../support/test-machine.ts';
import { MemoryBroker, type TestMachine } from './memory-broker.ts';
import { observe } from './observe.ts';
import { spoilIndex } from './spoil.ts';
import { type Choices, Workload } from './workload.ts';

export type CrashKind = 'kill' | 'power';

/** Nothing that a client waits for takes this long. */
const MAX_WAIT_MS = 60_000;
const TRACE_LINES = Number(process.env.KLAMM_TRACE_LINES ?? 30);
/** From 100 ms on, the broker takes its disk for slow and defers its writes. */
const SLOW_LATENCIES_MS = [1, 1, 1, 1, 1, 2, 5, 120];
const TOPICS = ['a', 'b'];
/** What recovery says of a crash's damage, and of a deleted topic's directory. Any other complaint is a fault. */
const AFTERMATH = /what was cut is in|is not served\. No topic has its id|__cluster_metadata/;

/** `KLAMM_SEED=7` runs that seed alone, and `KLAMM_SEEDS=5000` that many. */
export function seedsToRun(usualCount: number): number[] {
  const { KLAMM_SEED, KLAMM_SEEDS = usualCount } = process.env;
  return KLAMM_SEED ? [Number(KLAMM_SEED)] : Array.from({ length: Number(KLAMM_SEEDS) }, (_, seed) => seed);
}

/** One seeded history of a broker, on a disk whose slow operations take simulated time. */
export class Simulation {
  readonly random: SeededRandom;
  readonly workload: Workload;
  /** Undefined while it is down or starting. */
  broker: MemoryBroker | undefined;
  clock = new ManualClock();
  /** Called before each operation of the disk. */
  onOperation: (operation: string, path: string) => void = () => {};
  readonly #seed: number;
  readonly #settings: Settings;
  readonly #descriptorLimit: number;
  readonly #latenciesMs: number[];
  readonly #trace: string[] = [];
  #disk = new MemoryDisk(() => this.clock.wallMs());
  #hasLostPower = false;
  #hasCrashed = false;
  #hasSpoiled = false;
  #hasDeletedTopic = false;
  /** A failed operation may have left a log to be made, which takes room. */
  #mayLackLogs = false;
  /** An operation has failed, and this is how the process will end. */
  #doom: CrashKind | undefined;

  constructor(seed: number, topicChoices: Choices, brokerChoices: Choices) {
    const random = seededRandom(seed);
    this.#seed = seed;
    this.random = random;
    this.workload = new Workload(random, topicChoices);
    this.#settings = Object.fromEntries(Object.entries(brokerChoices).map(([name, all]) => [name, random.pick(all)]));
    this.#descriptorLimit = random.pick([8, 48, 1024]);
    this.#latenciesMs = random.pick([[1], [1, 2, 5], [1, 1, 1, 3, 60], SLOW_LATENCIES_MS]);
  }

  /** Gives a failure its seed and the last things that happened. */
  async explain(history: () => Promise<void>): Promise<void> {
    try {
      await history();
    } catch (error) {
      const trace = this.#trace.slice(-TRACE_LINES).join('\n');
      throw new Error(`KLAMM_SEED=${this.#seed}: ${error.message}\n${trace}`, { cause: error });
    }
  }

  get trace(): readonly string[] {
    return this.#trace;
  }

  note(line: string): void {
    this.#trace.push(`${this.clock.wallMs() % 1e7} ${line}`);
  }

  /** Runs the clock until the task ends or the broker crashes. Returns whether the broker lives. */
  async #run(what: string, task: () => Promise<unknown>): Promise<boolean> {
    const [disk, clock] = [this.#disk, this.clock];
    this.note(what);
    let outcome: { error?: unknown } | undefined;
    const end = (result: { error?: unknown }) => {
      if (!disk.isDead) outcome = result;
    };
    task().then(
      () => end({}),
      (error) => end({ error }),
    );
    assert(await clock.advanceUntil(() => disk.isDead || outcome !== undefined, MAX_WAIT_MS), `${what} hangs`);
    this.workload.allow(clock.wallMs());
    if (this.#doom && !disk.isDead) await this.#linger(what !== 'stop' && what !== 'start' && !disk.isFull);
    else if (outcome?.error) throw outcome.error;
    return !disk.isDead;
  }

  /** For `onOperation`: the disk fails this one. The broker lives on for a while, and then `kind` ends it. */
  failOperation(operation: string, path: string, kind: CrashKind): never {
    this.#doom = kind;
    this.#mayLackLogs = true;
    if (operation === 'sync' && /-\d\//.test(path)) this.#disk.forget(path);
    throw systemError('EIO', path);
  }

  /** Clients may be rejected now, but whatever is acknowledged counts. */
  async #linger(isRunning: boolean): Promise<void> {
    const { broker, clock, random, workload } = this;
    const tasks: (() => Promise<unknown>)[] = [() => clock.sleep(random.pick([1, 100]))];
    for (const model of workload.partitions) {
      if (broker?.stored(model.topic, model.index)) tasks.push(() => workload.produce(broker, model));
    }
    if (random.chance(0.5)) tasks.push(async () => broker?.node.close());
    for (const task of isRunning ? tasks : []) {
      let isOver = false;
      const end = () => {
        isOver = true;
      };
      task().then(end, end);
      assert(await clock.advanceUntil(() => isOver, MAX_WAIT_MS), 'the broker hangs after an I/O error');
      workload.allow(clock.wallMs());
    }
    this.crash(this.#doom);
  }

  #newMachine(): TestMachine {
    const { random } = this;
    const [disk, clock] = [this.#disk, new ManualClock(this.clock.wallMs())];
    this.clock = clock;
    const pause = () => clock.sleep(random.pick(this.#latenciesMs));
    disk.latency = pause;
    disk.cached = random.chance(0.5);
    disk.before = (operation, path) => {
      if (process.env.KLAMM_TRACE_LINES && !/read|size|stat|list/.test(operation)) this.note(`  ${operation} ${path}`);
      this.onOperation(operation, path);
    };
    const machine = testMachine({ disk, clock, random });
    // Cleaning takes time, so that requests meet it half done. What a read waits for takes none.
    const slowClock = { monotonicMs: clock.monotonicMs, after: clock.after.bind(clock), nextTurn: pause };
    const [fast, slow] = [machine.workers, inlineRunner(disk, slowClock as ManualClock, 0)];
    machine.workers = { run: (job, ...rest) => (job.name === 'clean' ? slow : fast).run(job, ...rest) };
    const { warn, error } = machine.logger;
    for (const [level, log] of Object.entries({ warn, error })) {
      machine.logger[level] = (message: string) => {
        if (disk.isDead) return;
        this.note(`${level}: ${message}`);
        log(message);
      };
    }
    return machine;
  }

  /** The broker's own claim of what it has flushed is held against it too. */
  #noteFlushed(): void {
    // Until a check has taken on what a loss of power cost, the claim would cover that too.
    if (this.#hasLostPower) return;
    for (const model of this.workload.partitions) {
      const claimed = this.broker?.stored(model.topic, model.index)?.log?.recoveryPoint ?? 0;
      model.flushedOffset = Math.max(model.flushedOffset, claimed);
    }
  }

  /** May be called from `onOperation`, or between steps. */
  crash(kind: CrashKind): void {
    this.note(`CRASH: ${kind}`);
    this.#noteFlushed();
    this.#disk = kind === 'kill' ? this.#disk.kill(this.random) : this.#disk.losePower(this.random);
    this.#hasLostPower ||= kind === 'power';
    this.#hasCrashed = true;
    this.#doom = undefined;
    this.broker = undefined;
  }

  /** As `start`, perhaps with an index spoiled first, or on a full disk. */
  async #startInAdversity(): Promise<void> {
    const { random, workload } = this;
    if (random.chance(0.2)) {
      const { onOperation } = this;
      this.onOperation = () => {};
      this.note(spoilIndex(this.#disk, `${this.#settings['log.dirs']}`.split(','), random));
      this.#hasSpoiled = true;
      this.onOperation = onOperation;
    }
    const isSettled = [...workload.topics.values()].every(
      ({ isInDoubt, settings }) => !isInDoubt && settings.length === 1,
    );
    const fills = workload.topics.size > 0 && isSettled && random.chance(0.15);
    return fills && !this.#mayLackLogs ? this.#fillDisk() : this.start();
  }

  /** Starts the broker and checks every partition, unless a crash comes first. */
  async start(): Promise<void> {
    const machine = this.#newMachine();
    const open = async () => {
      const broker = await MemoryBroker.open(machine, this.#settings, this.#descriptorLimit);
      if (!machine.disk.isDead) this.broker = broker;
    };
    if (!(await this.#run('start', open))) return;
    const { broker, workload } = this;
    for (const [name, topic] of workload.topics) {
      if (topic.isInDoubt && !broker.stored(name)) workload.topics.delete(name);
      topic.isInDoubt = false;
    }
    const names = [...broker.node.broker.replicas.byName.keys()];
    assert.deepEqual(names.sort(), [...workload.topics.keys()].sort(), 'the topics are not those acknowledged');
    this.#mayLackLogs = false;
    await this.check();
    for (const [name, { settings }] of workload.topics) {
      if (settings.length > 1) await this.act(`settle ${name}`, () => workload.configure(broker, name, {}));
    }
  }

  async stop(): Promise<void> {
    const { broker } = this;
    if (!(await this.#run('stop', () => broker.node.close()))) return;
    this.#expectNoComplaints();
    this.#noteFlushed();
    assert.equal(this.#disk.openFiles, 0, 'a clean stop leaves files open');
    if (!this.#disk.isFull) for (const model of this.workload.partitions) model.flushedOffset = model.endOffset;
    this.broker = undefined;
  }

  #expectNoComplaints(): void {
    const isExpected = (line: string) =>
      /A batch was rejected|ENOSPC|is full/.test(line) ||
      (this.#hasCrashed && AFTERMATH.test(line)) ||
      // A crash can take the checkpoint that told of a cleaning. The model tells such a gap from a loss.
      (this.#hasCrashed && line.endsWith('unless the topic was once compacted.')) ||
      // The checkpoint goes by names, and a crash can come before it has forgotten a deleted topic.
      (this.#hasCrashed && this.#hasDeletedTopic && / is gone: offsets /.test(line)) ||
      (this.#hasSpoiled && /^Rebuilt the|is not as old as its index said/.test(line));
    const [complaint] = this.broker.complaints.filter((line) => !isExpected(line));
    assert(!complaint, `the broker complains: ${complaint}`);
  }

  /** The clock stands still meanwhile, and so does all background work. */
  async check(): Promise<void> {
    const { broker, onOperation } = this;
    this.onOperation = () => {};
    const resume = await this.#stopDeferring();
    for (const model of this.workload.partitions) {
      const observed = await observe(broker, model.topic, model.index, this.random);
      const { startOffset, endOffset, baseOffsets } = observed;
      this.note(`check ${model.topic}-${model.index}: ${startOffset}..${endOffset} in segments ${baseOffsets}`);
      model.check(observed, this.#hasLostPower);
    }
    this.#expectNoComplaints();
    this.#hasLostPower = false;
    this.onOperation = onOperation;
    resume();
  }

  /**
   * A cold read waits for deferred writes, which need the clock. They are made now, and no more until the result is
   * called.
   */
  async #stopDeferring(): Promise<() => void> {
    const healths = this.broker.node.broker.storage.directories.map(({ health }) => health);
    for (const { writeBehind } of healths) writeBehind.shouldDefer = () => false;
    const isWritten = () => healths.every(({ writeBehind, path }) => !writeBehind.written(path));
    assert(await this.clock.advanceUntil(isWritten, MAX_WAIT_MS), 'a deferred write hangs');
    this.workload.allow(this.clock.wallMs());
    return () => {
      for (const { writeBehind } of healths) Reflect.deleteProperty(writeBehind, 'shouldDefer');
    };
  }

  async act(what: string, task: (broker: MemoryBroker) => Promise<unknown>): Promise<void> {
    const { broker } = this;
    if (broker) await this.#run(what, () => task(broker));
  }

  async wait(durationMs: number): Promise<void> {
    await this.act(`wait ${durationMs}`, () => this.clock.sleep(durationMs));
  }

  jump(byMs: number): void {
    this.note(`jump ${byMs}`);
    this.clock.jump(byMs);
    this.workload.allow(this.clock.wallMs());
  }

  /** Clients keep quiet meanwhile, so that the model still knows every offset. */
  async #fillDisk(): Promise<void> {
    // A disk that fills beneath deferred writes goes offline, which acknowledging.test.ts shows.
    if (this.#latenciesMs === SLOW_LATENCIES_MS) return this.broker ? undefined : this.start();
    const disk = this.#disk;
    this.note('the disk fills');
    disk.isFull = true;
    for (const { producers } of this.workload.partitions) {
      for (const batch of producers.flatMap(({ batches }) => batches)) batch.mayLackSnapshot = true;
    }
    if (!this.broker) await this.start();
    await this.wait(100);
    if (this.broker && this.random.chance(0.6)) {
      await this.stop();
      if (!disk.isDead) await this.start();
      await this.wait(100);
    }
    disk.isFull = false;
  }

  /** One thing that a client, an operator or the calendar does. */
  async step(): Promise<void> {
    const { random, workload } = this;
    if (!this.broker) return this.#startInAdversity();
    const name = random.pick(TOPICS);
    const topic = workload.topics.get(name);
    if (!topic) return this.act(`create ${name}`, (broker) => workload.createTopic(broker, name));
    const model = random.pick(topic.partitions);
    const where = `${name}-${model.index}`;
    const roll = random.below(100);
    if (roll < 60)
      return this.act(`produce ${where} at ${model.endOffset}`, (broker) => workload.produce(broker, model));
    if (roll < 62) return this.#fillDisk();
    if (roll < 76) return this.wait(random.pick([3, 30, 300]));
    if (roll < 81) return this.jump(random.pick([-2000, 500, 3000, 20_000]));
    if (roll < 86) return this.act(`delete from ${where}`, (broker) => workload.deleteRecords(broker, model));
    if (roll < 91) return this.act(`configure ${name}`, (broker) => workload.configure(broker, name));
    if (roll >= 93) return roll < 96 ? this.stop() : this.check();
    this.#hasDeletedTopic = true;
    return this.act(`delete ${name}`, (broker) => workload.deleteTopic(broker, name));
  }
}
