import { expect, test } from 'vitest';
import { decideUpdateFeatures, firstRecords, SUPPORTED_FEATURES } from '../../src/metadata/features.ts';
import { MetadataImage } from '../../src/metadata/image.ts';
import { ApiVersions } from '../../src/protocol/messages/api-versions.ts';
import { UpdateFeatures } from '../../src/protocol/messages/update-features.ts';
import { startOn, startWithTopic, stop } from '../storage/support.ts';

const to = (feature, maxVersionLevel, upgradeType = 1) => ({ feature, maxVersionLevel, upgradeType });
const update = (broker, ...featureUpdates) => broker.send(UpdateFeatures, 2, { featureUpdates });

async function featuresOf(broker) {
  const response = await broker.send(ApiVersions, 4, { clientSoftwareName: 'a', clientSoftwareVersion: '1' });
  const levels = response.finalizedFeatures.map(({ name, maxVersionLevel }) => [name, maxVersionLevel]);
  return { ...Object.fromEntries(levels), epoch: response.finalizedFeaturesEpoch };
}

test('updates are made together or not at all, raise the epoch, and last', async () => {
  const broker = await startWithTopic();
  const before = await featuresOf(broker);
  expect(await update(broker, to('metadata.version', 33), to('other', 1))).toMatchObject({ errorCode: 95 });
  expect(await featuresOf(broker)).toEqual({ ...before, 'metadata.version': 30 });
  expect(await update(broker, to('metadata.version', 33), to('transaction.version', 1, 2))).toMatchObject({
    errorCode: 0,
  });
  expect((await featuresOf(broker)).epoch).toBeGreaterThan(before.epoch);
  const again = await startOn(await stop(broker));
  expect(await featuresOf(again)).toMatchObject({ 'metadata.version': 33, 'transaction.version': 1 });
});

test('metadata.version goes back only over levels that have brought no new records', async () => {
  const broker = await startWithTopic();
  const codes = [];
  for (const [level, type] of [
    [31, 1],
    [30, 2],
    [29, 2],
    [32, 1],
    [31, 2],
    [31, 3],
  ])
    codes.push((await update(broker, to('metadata.version', level, type))).errorCode);
  expect(codes).toEqual([0, 0, 95, 0, 95, 95]);
});

test('a cluster waits for its last broker of an earlier release', () => {
  const image = new MetadataImage();
  for (const record of firstRecords('2')) image.apply(record);
  const decide = (...features) => {
    for (const [brokerId, own] of features.entries()) image.apply({ type: 'RegisterBroker', brokerId, features: own });
    return decideUpdateFeatures(image, [to('metadata.version', 33)], {
      nodeId: 0,
      kraftVersion: 1,
      minInsyncReplicas: '2',
    });
  };
  expect(decide(SUPPORTED_FEATURES, [])).toMatchObject({
    records: [],
    result: { errorMessage: expect.stringContaining('Broker 1 has not') },
  });
  expect(decide(SUPPORTED_FEATURES, SUPPORTED_FEATURES).records).toHaveLength(1);
});
