import { decodeResponse, encodeRequest } from '../../src/protocol/header.ts';
import { ApiVersions } from '../../src/protocol/messages/api-versions.ts';
import { DescribeLogDirs } from '../../src/protocol/messages/describe-log-dirs.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { UpdateFeatures } from '../../src/protocol/messages/update-features.ts';
import { until } from '../support/until.ts';
import { batchOfSize } from '../support/wire-batches.ts';
import type { Scenarios } from './harness/stage.ts';
import { NO_TOPIC, versionsOf } from './harness/versions.ts';

/** The request types that Klamm serves. Kafka lists more. */
const SERVED_KEYS = [0, 1, 2, 3, 10, 18, 19, 20, 21, 22, 23, 28, 32, 33, 35, 37, 42, 44, 57, 60, 74, 75];
const software = { clientSoftwareName: 'tests', clientSoftwareVersion: '1.0' };

export const discovery: Scenarios = {
  async 'lists the same versions as Kafka, in every version of ApiVersions'(stage) {
    for (const version of versionsOf(ApiVersions)) {
      const { errorCode, apiKeys } = await stage.send(ApiVersions, version, software);
      const ranges = new Map(apiKeys.map((api) => [api.apiKey, `${api.minVersion}-${api.maxVersion}`]));
      stage.note(`v${version}`, { errorCode, ranges: SERVED_KEYS.map((key) => `${key}:${ranges.get(key)}`).join(' ') });
      stage.check('Produce and FindCoordinator', [ranges.get(0), ranges.get(10)], ['0-13', '0-6']);
    }
    const badName = await stage.send(ApiVersions, 3, { ...software, clientSoftwareName: 'not valid!' });
    stage.check('a bad software name', badName, { errorCode: 42 });
  },

  async 'checks the cluster and the node that a client expects'(stage) {
    const { clusterId } = await stage.send(Metadata, 12, { topics: [] });
    const codes = [];
    for (const [id, nodeId] of [
      [clusterId, 1],
      [clusterId, 2],
      ['other', 1],
      [null, 1],
      [clusterId, -1],
    ] as const) {
      const client = await stage.broker.connect();
      codes.push((await client.send(ApiVersions, 5, { ...software, clusterId: id, nodeId })).errorCode);
    }
    stage.check('codes', codes, [0, 129, 129, 42, 42]);
  },

  async 'says why it would not update a feature'(stage) {
    const updates = [
      ['metadata.version', 33, 1],
      ['metadata.version', 34, 1],
      ['metadata.version', 6, 2],
      ['metadata.version', 29, 1],
      ['metadata.version', 33, 0],
      ['metadata.version', -1, 1],
      ['other', 1, 1],
      ['other', 0, 2],
      ['group.version', 0, 2],
      ['group.version', 0, 1],
      ['group.version', 2, 1],
      ['transaction.version', 1, 3],
      ['share.version', 2, 1],
      ['kraft.version', 1, 1],
    ] as const;
    for (const version of [1, 2]) {
      for (const [feature, maxVersionLevel, upgradeType] of updates) {
        const featureUpdates = [{ feature, maxVersionLevel, upgradeType }];
        const response = await stage.send(UpdateFeatures, version, { featureUpdates, validateOnly: true });
        stage.note(`v${version} ${feature}=${maxVersionLevel} by ${upgradeType}`, response);
      }
    }
  },

  async 'tells a newer client which versions of ApiVersions to use'(stage) {
    const frame = encodeRequest(ApiVersions, 4, software, 7);
    frame.writeInt16BE(99, 6);
    const response = await stage.client.exchange(frame);
    const apiKeys = [{ apiKey: 18, minVersion: 0, maxVersion: 5 }];
    stage.check('in the layout of v0', decodeResponse(ApiVersions, 0, response), { errorCode: 35, apiKeys });
    stage.note('bytes', response.toString('hex'));
    stage.check('the retry', (await stage.send(ApiVersions, 4, software)).errorCode, 0);
  },

  async 'names itself in every version of FindCoordinator'(stage) {
    // Kafka creates its internal topics at the first question.
    for (const keyType of [0, 1]) {
      await until(
        'a coordinator',
        async () => (await stage.send(FindCoordinator, 1, { key: 'a', keyType })).errorCode === 0,
      );
    }
    for (const version of versionsOf(FindCoordinator)) {
      for (const keyType of version === 0 ? [0] : [0, 1]) {
        const response = await stage.send(FindCoordinator, version, { key: 'a', coordinatorKeys: ['a', 'b'], keyType });
        stage.note(`v${version}, type ${keyType}`, response);
        stage.check('node', response.coordinators[0] ?? response, { errorCode: 0, nodeId: 1, port: 'the port' });
      }
    }
  },

  async 'gives the sizes of partitions in every version of DescribeLogDirs'(stage) {
    const topic = await stage.topic({ 'internal.segment.bytes': 1000 }, 3);
    for (const partition of [0, 0, 1]) await stage.append(topic, batchOfSize(700), partition);
    const topics = [
      { topic, partitions: [0, 2, 9] },
      { topic: NO_TOPIC.name, partitions: [0] },
    ];
    const describe = async (version: number, asked: typeof topics | null) => {
      const { errorCode, results } = await stage.send(DescribeLogDirs, version, { topics: asked });
      const directories = results.map(({ totalBytes, usableBytes, ...result }) => ({
        ...result,
        topics: result.topics.filter(({ name }) => asked || name === topic),
        hasSpace: totalBytes >= usableBytes && usableBytes > 0,
      }));
      return { errorCode, directories };
    };
    for (const version of versionsOf(DescribeLogDirs)) stage.note(`v${version}`, await describe(version, topics));
    stage.note('none', await describe(5, []));
    const partitions = [1400, 700, 0].map((partitionSize) => ({ partitionSize }));
    stage.check('all', await describe(5, null), { directories: [{ topics: [{ partitions }], hasSpace: true }] });
  },
};
