// Erasure: an operator who orders it as `klamm erase` does, and the records that each order must and may remove.
import { Properties, readClientConfig } from '../../../../src/client/client-config.ts';
import { Cluster as CommandClient, isRetriable } from '../../../../src/client/cluster.ts';
import { awaitErasure, orderErasure, type Unreached } from '../../../../src/client/erasure.ts';
import { randomUuid } from '../../../../src/platform/uuid.ts';
import { digestOf, SALT_BYTES } from '../../../../src/storage/cleaner/erasure.ts';
import type { Client } from '../client.ts';
import { type Broker, PORT } from '../cluster.ts';
import { CUSTOMER, CUSTOMER_COUNT, KEY_COUNT, type PartitionModel, type Sent } from '../model.ts';
import type { Actor } from '../producers.ts';
import { appliedByMs } from './hindrances.ts';

export class Order {
  readonly id: string;
  readonly key: Buffer | undefined;
  readonly customer: Buffer | undefined;
  readonly givenAtMs: number;
  /** The operator has been told by then that it is stored. */
  storedAtMs = Infinity;
  /** And by then that it has reached every place. */
  completeAtMs = Infinity;
  /** By process. */
  readonly #heardAtMs = new WeakMap<object, number>();

  constructor({ random, world }: Client) {
    this.id = randomUuid(random);
    const kind = random.pick(['key', 'key', 'header', 'header', 'both']);
    if (kind !== 'header') this.key = Buffer.from(`k${random.below(KEY_COUNT)}`);
    if (kind !== 'key') this.customer = Buffer.from(`c${random.below(CUSTOMER_COUNT)}`);
    this.givenAtMs = world.clock.wallMs();
  }

  namesKeyOf({ key }: Sent): boolean {
    return this.key?.equals(key) === true;
  }

  #names(record: Sent): boolean {
    return this.namesKeyOf(record) || this.customer?.equals(record.customer) === true;
  }

  mayTake(record: Sent): boolean {
    return this.#names(record) && record.sentAtMs <= this.storedAtMs;
  }

  mustTake(record: Sent): boolean {
    return this.#names(record) && record.arrivedByMs < this.givenAtMs && record.isAcknowledged;
  }

  look({ process }: Broker, wallMs: number) {
    if (process?.context?.eraser.orders.byId.has(this.id) && !this.#heardAtMs.has(process))
      this.#heardAtMs.set(process, wallMs);
  }

  /** A broker that has started since the order was stored must know of it. */
  isKnownTo(broker: Broker, wallMs: number): boolean {
    const heardAtMs = this.#heardAtMs.get(broker.process) ?? Infinity;
    return broker.process?.startedAtMs > this.storedAtMs || wallMs > appliedByMs(broker, heardAtMs);
  }
}

export type ReceiptCheck = (order: Order, models: PartitionModel[], unreached: Unreached[], askedAtMs: number) => void;

export function eraser(client: Client, all: PartitionModel[], checkReceipt: ReceiptCheck): Actor {
  const { cluster, random, world } = client;
  const given: { order: Order; models: PartitionModel[] }[] = [];
  const properties = new Properties([
    ['bootstrap.servers', cluster.brokers.map(({ host }) => `${host}:${PORT}`).join()],
    ['request.timeout.ms', '4000'],
    ['socket.connection.setup.timeout.ms', '1000'],
    ['default.api.timeout.ms', '5000'],
  ]);

  /** An operator runs the command again if it has failed for a reason that passes. */
  async function command<T>(run: (opened: CommandClient) => Promise<T>): Promise<T> {
    for (;;) {
      const machine = { clock: world.clock, network: cluster.network.host(client.name), random };
      let opened: CommandClient | undefined;
      try {
        opened = await CommandClient.open(readClientConfig(properties), machine);
        return await run(opened);
      } catch (error) {
        if (!isRetriable(error)) throw error;
        world.note(client.name, error.message);
      } finally {
        opened?.close();
      }
      await world.clock.sleep(300);
    }
  }

  async function takeReceipt({ order, models }: (typeof given)[number]) {
    const topics = [...new Set(models.map(({ topic }) => topic))];
    const waitMs = random.pick([0, 2000]);
    return command(async (opened) => {
      const askedAtMs = world.clock.wallMs();
      const { unreached } = await awaitErasure(opened, { id: order.id, topics }, waitMs, () => {});
      const causes = unreached.map(
        ({ broker, topic, partition, cause }) => `${cause} b${broker} ${topic}-${partition}`,
      );
      world.note(client.name, `has the receipt of ${order.id}, which has not reached: ${causes.join(', ')}`);
      world.count(unreached.length > 0 ? 'receipts with gaps' : 'complete receipts');
      checkReceipt(order, models, unreached, askedAtMs);
      if (unreached.length === 0) order.completeAtMs = Math.min(order.completeAtMs, world.clock.wallMs());
      return unreached.length === 0;
    });
  }

  const step = async () => {
    const [order, topic] = [new Order(client), random.chance(0.5) ? random.pick(all).topic : undefined];
    const models = all.filter((model) => topic === undefined || model.topic === topic);
    for (const model of models) model.orders.push(order);
    given.push({ order, models });
    const salt = random.bytes(SALT_BYTES);
    const wanted = {
      topics: topic ? [topic] : null,
      salt,
      keys: order.key ? digestOf(salt, order.key) : Buffer.alloc(0),
      headers: order.customer ? digestOf(salt, Buffer.from(CUSTOMER), order.customer) : Buffer.alloc(0),
    };
    world.note(
      client.name,
      `orders ${order.id}: key ${order.key} and ${CUSTOMER} ${order.customer} in ${topic ?? 'all'}`,
    );
    await command((opened) => orderErasure(opened, order.id, wanted));
    order.storedAtMs = world.clock.wallMs();
    world.note(client.name, `has stored ${order.id}`);
    await takeReceipt(given.at(-1));
    return true;
  };
  const checkAtEnd = async () => {
    await Promise.all(
      given.map((each) => world.until(`all of ${each.order.id} to be reached`, () => takeReceipt(each))),
    );
  };
  return { client, pauseMs: 2500, step, checkAtEnd };
}
