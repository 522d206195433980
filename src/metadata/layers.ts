import type { Configs } from '../config/definition.ts';
import { type ConfigLayers, deletingPartOf, internalTopicLayers } from '../config/precedence.ts';
import type { MetadataImage } from './image.ts';
import { configRecord, type MetadataRecord, OwnResourceType, ResourceType } from './records.ts';
import { isInternalTopic } from './topic-names.ts';

const FILE = 'file';

/** The records that publish the configs in a broker's file that delete data. There are none if nothing is new. */
export function fileRecords(image: MetadataImage, nodeId: number, file: Configs): MetadataRecord[] {
  const text = JSON.stringify(deletingPartOf(file));
  const isKnown = image.configs(OwnResourceType.brokerFile, String(nodeId)).get(FILE) === text;
  return isKnown ? [] : [configRecord(OwnResourceType.brokerFile, String(nodeId), FILE, text)];
}

export function readLayers(image: MetadataImage, nodeId: number, file: Configs): ConfigLayers {
  const cluster = image.configs(ResourceType.broker, '');
  const layersOf = (id: number, itsFile: Configs): ConfigLayers => ({
    broker: image.configs(ResourceType.broker, String(id)),
    cluster,
    file: itsFile,
  });
  const peers = new Map<number, ConfigLayers>();
  for (const id of image.brokers.keys()) {
    const text = id === nodeId ? undefined : image.configs(OwnResourceType.brokerFile, String(id)).get(FILE);
    if (text !== undefined) peers.set(id, layersOf(id, new Map(JSON.parse(text))));
  }
  // A single node's metadata may still list the brokers that Kafka had.
  const others = file.get('klamm.etcd.endpoints') ? [...image.brokers.keys()] : [];
  return { ...layersOf(nodeId, file), peers, earlierBrokerIds: others.filter((id) => id !== nodeId && !peers.has(id)) };
}

/** The layers that give a topic its defaults. */
export function layersOfTopic(name: string, layers: ConfigLayers): ConfigLayers {
  return isInternalTopic(name) ? internalTopicLayers(layers) : layers;
}
