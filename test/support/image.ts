// A directory that stands for the root of a container of Klamm's image.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

const dockerfile = readFileSync(new URL('../../Dockerfile', import.meta.url), 'utf8');
export const IMAGE_VARIABLES = Object.fromEntries(
  [...dockerfile.matchAll(/\b(KLAMM_DEFAULT_\w+)=(\S+)/g)].map(([, name, value]) => [name, value]),
);

export interface Mounts {
  /** Writable mount points besides `/data`. A file system's type may follow a blank. */
  volumes?: readonly string[];
  files?: Readonly<Record<string, string | Buffer>>;
}

/** Returns the variables that the image would have. */
export function mount(root: string, { volumes = [], files = {} }: Mounts): Record<string, string> {
  const table = ['/ overlay', '/data', ...volumes].map((volume, at) => {
    const [point, type = 'ext4'] = volume.split(' ');
    mkdirSync(join(root, point), { recursive: true });
    return `${at + 20} 1 8:1 / ${point} rw,relatime - ${type} none rw\n`;
  });
  for (const [path, content] of Object.entries({ ...files, '/proc/self/mountinfo': table.join('') })) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), content);
  }
  return { ...IMAGE_VARIABLES, KLAMM_IMAGE_ROOT: root, KLAMM_DEFAULT_LOG_DIR: join(root, '/data') };
}
