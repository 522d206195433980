import { propertiesOf, withCluster } from '../connect.ts';
import type { ConfigsFlags } from '../definitions/configs.ts';
import { checkUses, exactlyOne } from '../definitions/shared.ts';
import { changesOf, entitiesOf } from './entities.ts';
import { printExact } from './print.ts';
import { alterResource, describeResources, isResource } from './resource-configs.ts';
import { alterUsers, describeUsers } from './user-configs.ts';

const USES = { describe: ['all'], alter: ['addConfig', 'addConfigFile', 'deleteConfig'] } as const;

export async function configs(flags: ConfigsFlags): Promise<void> {
  checkUses(flags, exactlyOne(flags, ['describe', 'alter']), USES);
  const entities = entitiesOf(flags);
  const [{ type, name }] = entities;
  const changes = flags.alter && changesOf(flags);
  await withCluster(propertiesOf(flags), async (cluster) => {
    if (!changes)
      return isResource(type) ? describeResources(cluster, type, name, flags.all) : describeUsers(cluster, entities);
    await (isResource(type)
      ? alterResource(cluster, type, name ?? '', changes)
      : alterUsers(cluster, entities, changes));
    const subject = name ? `config for ${type.slice(0, -1)} ${name}` : `default config for ${type} in the cluster`;
    await printExact([`Completed updating ${subject}.`]);
  });
}
