// Klamm's own image sets KLAMM_IMAGE_ROOT. Only there are the paths of other images looked at, since on a host they
// may belong to a Kafka that is installed beside Klamm.
import { posix } from 'node:path';
import { pathStatus } from '../../platform/disk/paths.ts';
import { readUserFile } from '../../platform/disk/user-file.ts';

const MAX_FILE_BYTES = 1024 * 1024;
/** Mounts of the kernel and of the container runtime, which hold no data. */
const SYSTEM_MOUNT = /^\/($|(proc|sys|dev|run|var\/run)(\/|$))/;

export function isWithin(path: string, directory: string): boolean {
  return `${path}/`.startsWith(`${directory}/`);
}

export class Container {
  readonly isImage: boolean;
  /** The mount points that may hold data, as `path` gives them. */
  readonly volumes: readonly string[];
  readonly #root: string;

  constructor(root: string | undefined) {
    this.isImage = Boolean(root);
    this.#root = root || '/';
    this.volumes = this.#readVolumes();
  }

  path(imagePath: string): string {
    return posix.join(this.#root, imagePath);
  }

  /** Returns the first of the image's paths that is a file. Docker makes a directory of a mount whose source is missing. */
  findFile(...imagePaths: string[]): string | undefined {
    if (!this.isImage) return undefined;
    return imagePaths.map((each) => this.path(each)).find((path) => pathStatus(path)?.isDirectory === false);
  }

  isOnVolume(path: string): boolean {
    return this.volumes.some((volume) => isWithin(path, volume));
  }

  #readVolumes(): string[] {
    const table = this.findFile('/proc/self/mountinfo');
    return (table ? readMounted(table).toString().split('\n') : []).flatMap((line) => {
      // The fifth field is the mount point, with blanks in octal, and the sixth begins with ro or rw.
      const [, , , , escaped = '/', options = ''] = line.split(' ');
      const point = escaped.replace(/\\([0-7]{3})/g, (_, code: string) =>
        String.fromCharCode(Number.parseInt(code, 8)),
      );
      // A container with a read-only root is given such a /tmp, and not for its data.
      const isScratch = point === '/tmp' && line.includes(' - tmpfs ');
      const isVolume = options.startsWith('rw') && !SYSTEM_MOUNT.test(point) && !isScratch;
      return isVolume && pathStatus(this.path(point))?.isDirectory ? this.path(point) : [];
    });
  }
}

export function readMounted(path: string): Buffer {
  return readUserFile(path, MAX_FILE_BYTES);
}
