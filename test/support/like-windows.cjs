// Preloaded into a process on Linux: it calls itself Windows, and its disk refuses what Windows may. That is renaming
// or removing what any of its threads has open, and syncing a folder or a file that is open only for reading.
const fs = require('node:fs');
const net = require('node:net');
const { resolve } = require('node:path');

Object.defineProperty(process, 'platform', { value: 'win32' });
process.env.TEMP = process.env.TMPDIR ?? '/tmp';

const refusal = (code, what) => Object.assign(new Error(`${code}: like Windows, refusing ${what}`), { code });

function openPaths() {
  return fs.readdirSync('/proc/self/fd').flatMap((name) => {
    try {
      return [fs.readlinkSync(`/proc/self/fd/${name}`)];
    } catch {
      return [];
    }
  });
}

function refuseOpen(...paths) {
  const roots = paths.filter((path) => typeof path === 'string').map((path) => resolve(path));
  const open = openPaths().find((path) => roots.some((root) => path === root || path.startsWith(`${root}/`)));
  if (open) throw refusal('EBUSY', `to move the open ${open}`);
}

function refuseReadOnly(descriptor) {
  const flags = /^flags:\s+(\d+)/m.exec(fs.readFileSync(`/proc/self/fdinfo/${descriptor}`, 'latin1'))[1];
  if (flags.endsWith('0')) throw refusal('EPERM', `to sync ${fs.readlinkSync(`/proc/self/fd/${descriptor}`)}`);
}

const CHECKS = {
  rename: refuseOpen,
  rm: refuseOpen,
  unlink: refuseOpen,
  fsync: refuseReadOnly,
  fdatasync: refuseReadOnly,
};

for (const [name, check] of Object.entries(CHECKS)) {
  const [later, now] = [fs[name], fs[`${name}Sync`]];
  fs[`${name}Sync`] = (...args) => {
    check(...args);
    return now(...args);
  };
  fs[name] = (...args) => {
    try {
      check(...args);
    } catch (error) {
      return setImmediate(args.at(-1), error);
    }
    return later(...args);
  };
}

fs.symlinkSync = () => {
  throw refusal('EPERM', 'a link');
};

// A named pipe goes with its process, as an abstract socket does.
const { listen } = net.Server.prototype;
net.Server.prototype.listen = function (options, ...rest) {
  const isPipe = options?.path?.startsWith('\\\\.\\pipe\\');
  return listen.call(this, isPipe ? { ...options, path: `\0${options.path}` } : options, ...rest);
};
