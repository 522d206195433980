// Each image has its own place for the data, and a Compose file shows which only by where it mounts a volume.
import { posix } from 'node:path';
import { pathStatus } from '../../platform/disk/paths.ts';
import { splitList } from '../definition.ts';
import { isWithin } from './container.ts';
import type { Translation } from './translation.ts';

/** Confluent's, Bitnami's, and Apache's with and without variables. */
const DATA_DIRECTORIES = ['/var/lib/kafka/data', '/bitnami/kafka/data', '/tmp/kafka-logs', '/tmp/kraft-combined-logs'];
/** A volume at such a path is not for data. */
const OTHER_PURPOSE = /secret|cert|ssl|tls|jaas|conf|jmx|script|initdb|\/etc\/|\/var\/log\b/i;

const identityIn = (directory: string): string => `${directory}/meta.properties`;
const isFormatted = (directory: string): boolean => pathStatus(identityIn(directory)) !== undefined;

/** Returns the log directories that will be used, after choosing one if the user has not. */
function chooseDirectories(translation: Translation, own: string): string[] {
  const { container } = translation;
  const listed = (key: string): string[] => splitList(translation.given(key)).map((each) => posix.resolve(each));
  const others = DATA_DIRECTORIES.map((each) => container.path(each));
  if (translation.given('log.dirs')) {
    const given = listed('log.dirs');
    const passedOver = given.some(isFormatted) ? undefined : [own, ...others].find(isFormatted);
    if (passedOver) translation.warnings.push(`${passedOver} holds a broker's data, but is not among log.dirs.`);
    return given;
  }
  // Confluent's and Bitnami's images set log.dirs, so that log.dir has no effect there.
  const named = translation.given('log.dir') ? listed('log.dir') : [];
  const formatted = [...new Set([...(named.length > 0 ? named.slice(0, 1) : [own]), ...others])].filter(isFormatted);
  if (formatted.length > 1) {
    translation.reject('KAFKA_LOG_DIRS', `Both ${formatted.join(' and ')} hold a broker's data. Set this to one.`);
  }
  // A volume at /tmp itself is most often scratch space, which goes with the container.
  const volumes = container.volumes.filter((volume) => volume !== container.path('/tmp'));
  const mounted = others.filter((each) => volumes.some((volume) => isWithin(each, volume)));
  const wanted = mounted.find((each) => container.volumes.includes(each)) ?? mounted[0];
  const isNamedKept = named.some((each) => container.isOnVolume(each));
  const chosen = formatted[0] ?? (isNamedKept ? undefined : wanted);
  if (chosen === undefined || chosen === named[0]) return named.length > 0 ? named : [own];
  if (named.length > 0) translation.warnings.push(`log.dir has no effect: the data is on the volume at ${chosen}.`);
  translation.imply('log.dirs', chosen, `The volume at ${chosen}`);
  return [chosen];
}

/** A volume that another image has written belongs to that image's user. */
function checkOwner(translation: Translation, directory: string): void {
  let nearest = directory;
  while (!pathStatus(nearest) && nearest !== posix.dirname(nearest)) nearest = posix.dirname(nearest);
  const closed = [identityIn(directory), nearest].find((path) => pathStatus(path)?.isWritable === false);
  const ownerId = closed && pathStatus(closed)?.ownerId;
  const userId = process.getuid?.();
  // If the owner itself may not write, the volume is read-only, which the start reports.
  if (ownerId === undefined || ownerId === userId) return;
  const advice = `Run the container as its owner, with user: "${ownerId}", or give it to user ${userId}.`;
  translation.reject(directory, `User ${userId} may not write ${closed}, which belongs to user ${ownerId}. ${advice}`);
}

export function placeData(translation: Translation): void {
  const { container, warnings } = translation;
  const own = translation.assignments.find(({ key, source }) => key === 'log.dir' && source === 'image')?.value;
  if (own === undefined) return;
  const metadata = translation.given('metadata.log.dir');
  const directories = [...chooseDirectories(translation, own), ...(metadata ? [posix.resolve(metadata)] : [])];
  // The image's own volume is always there, so it tells nothing of what the user meant.
  const unused = container.volumes.filter(
    (volume) =>
      volume !== own &&
      !OTHER_PURPOSE.test(`/${posix.relative(container.path('/'), volume)}`) &&
      !directories.some((each) => isWithin(each, volume) || isWithin(volume, each)),
  );
  const advice = `To keep it on the volume at ${unused[0]}, set KAFKA_LOG_DIRS to that or to a directory in it.`;
  for (const directory of directories) {
    checkOwner(translation, directory);
    if (!container.isOnVolume(directory)) {
      warnings.push(
        `${directory} is on no volume, so the data goes with the container.${unused[0] ? ` ${advice}` : ''}`,
      );
    } else if (directory === own && unused.length > 0) warnings.push(`The data is in ${own}. ${advice}`);
  }
}
