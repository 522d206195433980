// Puts the models, the actors and the watch of Klamm's own retention into a run.
import { Client } from '../client.ts';
import type { Cluster } from '../cluster.ts';
import { fetch, listOffset } from '../consumers.ts';
import type { PartitionModel, Sent } from '../model.ts';
import { type Actor, idempotentProducer } from '../producers.ts';
import { AgeModel, ageChanger } from './ages.ts';
import { eraser } from './erasures.ts';
import { BUDGET, DEFAULT_MAX_AGE, GROUPS, MAX_AGE } from './features.ts';
import { GroupsModel, groupReader } from './groups.ts';
import { LOOK_EVERY_MS, Watch } from './watch.ts';

/**
 * Reads a compacted partition through, as one who builds a table does. A key's value is old if a later one has been
 * found missing, and the same leader still serves it after that.
 */
function tableReader(client: Client, models: PartitionModel[], watch: Watch): Actor {
  const step = async () => {
    const model = client.random.pick(models);
    const { leaderEpoch } = await client.leaderOf(model);
    const beganAtMs = client.world.clock.wallMs();
    const table = new Map<string, Sent>();
    let position = await listOffset(client, model, 'earliest');
    for (let endOffset = await listOffset(client, model, 'latest'); position < endOffset; ) {
      const fetched = await fetch(client, model, position, 0, 1 << 20);
      if (!fetched) return true;
      for (const record of fetched.records)
        if (record.transaction?.state !== 'aborted') table.set(`${record.key}`, record);
      [position, endOffset] = [fetched.nextOffset, fetched.highWatermark];
    }
    client.world.count('tables read');
    for (const record of table.values()) {
      const change = model.changeAfter(record);
      if (!(change?.offset < position)) continue;
      const again = await fetch(client, model, record.offset, 0, 1 << 20);
      if (watch.mayHaveHidden(model, beganAtMs)) break;
      if (again?.records.includes(record) && (await client.leaderOf(model)).leaderEpoch === leaderEpoch)
        model.fail(`key ${record.key} is served as at ${record.offset}, and its change at ${change.offset} is gone`);
    }
    return true;
  };
  return { client, pauseMs: 1000, step };
}

export function startAudit(cluster: Cluster, models: PartitionModel[], isCalm: () => boolean) {
  const { world, scenario } = cluster;
  const { changesAges, erases } = scenario.features;
  const client = (name: string) => new Client(name, cluster);
  for (const model of models) {
    if (changesAges || model.configs[MAX_AGE] || scenario.brokerConfigs[DEFAULT_MAX_AGE])
      model.ages = new AgeModel(cluster, model);
    if (model.configs[GROUPS]) model.groups = new GroupsModel(model);
  }
  const watch = new Watch(cluster, models);
  const look = () => {
    watch.look();
    world.clock.after(LOOK_EVERY_MS, look);
  };
  look();
  const compacted = models.filter(({ compacts }) => compacts);
  const readers = ['billing', 'audit'].flatMap((name) => {
    const awaiting = models.filter(({ groups }) => groups?.names.includes(name));
    return awaiting.length > 0 ? { ...groupReader(client(name), awaiting, isCalm), neverEnds: true } : [];
  });
  const actors = [
    ...readers,
    scenario.brokerConfigs[BUDGET] && { ...idempotentProducer(client('bulk'), models), pauseMs: 40 },
    changesAges && ageChanger(client('configurer'), models),
    erases && eraser(client('eraser'), models, (...receipt) => watch.checkReceipt(...receipt)),
    compacted.length > 0 && tableReader(client('table'), compacted, watch),
  ].filter(Boolean);
  const untilAllIsDue = () => world.until('the last deadline', () => !watch.isWaiting);
  return { actors, untilAllIsDue };
}
