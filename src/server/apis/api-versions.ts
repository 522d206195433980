// ApiVersions, versions 0 to 4. The connection itself responds to any other version.
import { LEVEL_FEATURE } from '../../metadata/records.ts';
import type { Api } from '../../protocol/api.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { ApiVersions } from '../../protocol/messages/api-versions.ts';
import { Produce } from '../../protocol/messages/produce.ts';
import { type ApiHandler, serve } from '../api-handler.ts';

const SOFTWARE_LABEL = /^[a-z\d]([a-z\d.-]*[a-z\d])?$/i;
/**
 * These are the features with the highest level served. A log directory has others too, but a client that saw them
 * would expect what they bring.
 */
const FEATURES = [
  ['group.version', 1],
  ['transaction.version', 2],
] as const;

export function apiVersions(others: readonly Api[]): ApiHandler {
  const apiKeys = [...others, ApiVersions]
    .sort((a, b) => a.key - b.key)
    // Older librdkafka compresses only if Produce v0 is listed, so Kafka lists it without serving it.
    .map(({ key, minVersion, maxVersion }) => ({
      apiKey: key,
      minVersion: key === Produce.key ? 0 : minVersion,
      maxVersion,
    }));
  return serve(ApiVersions, ({ clientSoftwareName, clientSoftwareVersion }, { version }, { controller }) => {
    if (version >= 3 && !(SOFTWARE_LABEL.test(clientSoftwareName) && SOFTWARE_LABEL.test(clientSoftwareVersion))) {
      return { errorCode: ErrorCode.INVALID_REQUEST };
    }
    const { level, features } = controller.image;
    const supportedFeatures = [{ name: LEVEL_FEATURE, minVersion: level, maxVersion: level }];
    // Before version 4, clients fail on a range that begins at 0.
    if (version >= 4)
      supportedFeatures.push(...FEATURES.map(([name, maxVersion]) => ({ name, minVersion: 0, maxVersion })));
    const finalizedFeatures = [LEVEL_FEATURE, ...FEATURES.map(([name]) => name)].flatMap((name) => {
      const finalized = features.get(name);
      return finalized ? [{ name, minVersionLevel: finalized, maxVersionLevel: finalized }] : [];
    });
    return { apiKeys, supportedFeatures, finalizedFeaturesEpoch: 0, finalizedFeatures };
  });
}
