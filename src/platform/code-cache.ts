// Runs the built programs, and keeps what V8 has compiled of them for their next start. Node's own cache needs Node 22,
// and is written at the exit, by when a broker has dropped the code of its start.
//
// A cache file is a CRC-32 of the rest, and then V8's data. Its name has a digest of the source and of Node's version.
// V8 checks neither its data nor more of the source than its length. Files are renamed into place and never synced, so
// a crash can only leave one that fails its checksum, and is replaced.
/// <reference lib="es2024.arraybuffer" />
import fs from 'node:fs';
import { createRequire } from 'node:module';
import { basename, dirname, isAbsolute, join } from 'node:path';
import { Script } from 'node:vm';
import { crc32 } from 'node:zlib';

const MAX_CACHE_BYTES = 32 << 20;
const CHECKSUM_BYTES = 4;
/** By then a program has compiled what it needs to start, and a broker what its first requests need. */
const SAVE_AFTER_MS = 1000;
const OTHERS_WRITE = 0o022;
const STICKY = 0o1000;
const CACHE_FILE = /\.v8(\.\w+)?$/;
const WRAPPER = ['(function (exports, require, module, __filename, __dirname, SAVE_CODE) {', '\n})'] as const;
/** The files of a build name each other like this. */
const CHUNK = /^\.\/[^/]+\.cjs$/;

/** Only root and this user can replace what lies under this real path. */
function isSafe(path: string): boolean {
  const { uid, mode } = fs.lstatSync(path);
  const isGuarded = (uid === process.geteuid?.() || uid === 0) && (!(mode & OTHERS_WRITE) || !!(mode & STICKY));
  return isGuarded && (dirname(path) === path || isSafe(dirname(path)));
}

const isOwn = ({ uid, mode }: fs.Stats): boolean => uid === process.geteuid?.() && !(mode & OTHERS_WRITE);

/** Gives a directory's real path, and makes it if need be. Under `sudo`, nothing is made in another user's home. */
function safeDirectory(path: string): string {
  if (!fs.existsSync(path)) {
    fs.mkdirSync(join(safeDirectory(dirname(path)), basename(path)), { mode: 0o700, recursive: true });
  }
  const real = fs.realpathSync.native(path);
  if (!isSafe(real)) throw new Error(`Other users can change ${path}.`);
  return real;
}

/** The cache only saves time, so a program goes on without it whatever fails. */
function attempt<T>(step: () => T): T | undefined {
  try {
    return step();
  } catch {
    return undefined;
  }
}

function cacheDirectory(): string | undefined {
  const { NODE_DISABLE_COMPILE_CACHE, XDG_CACHE_HOME, HOME = '' } = process.env;
  const parent = XDG_CACHE_HOME || (HOME && join(HOME, '.cache'));
  // Windows has no modes that would tell who can write to a directory.
  if (NODE_DISABLE_COMPILE_CACHE || !process.geteuid || !isAbsolute(parent)) return undefined;
  if (!XDG_CACHE_HOME && !fs.existsSync(HOME)) return undefined;
  return attempt(() => {
    const directory = safeDirectory(join(parent, 'klamm', 'code'));
    return isOwn(fs.lstatSync(directory)) ? directory : undefined;
  });
}

/** Lends a file's bytes, between two texts. The memory goes back at once: an idle broker collects no garbage. */
function withBytes<T>(path: string, [before, after]: readonly [string, string], use: (bytes: Buffer) => T): T {
  const descriptor = fs.openSync(path, 'r');
  try {
    const fileBytes = fs.fstatSync(descriptor).size;
    const sizeBytes = before.length + fileBytes + after.length;
    const memory = new ArrayBuffer(sizeBytes, { maxByteLength: sizeBytes });
    const bytes = Buffer.from(memory, 0, sizeBytes);
    const end = before.length + fileBytes;
    for (let at = bytes.write(before); at < end; ) {
      const count = fs.readSync(descriptor, bytes, at, end - at, null);
      if (count === 0) throw new Error(`${path} has changed while it was read.`);
      at += count;
    }
    bytes.write(after, end);
    const result = use(bytes);
    memory.resize(0);
    return result;
  } finally {
    fs.closeSync(descriptor);
  }
}

/** Gives undefined unless the cache has a sound file that V8 accepts. It rejects what was compiled under other flags. */
function compileFromCache(path: string, source: string, filename: string): Script | undefined {
  const status = fs.lstatSync(path, { throwIfNoEntry: false });
  if (!status?.isFile() || !isOwn(status) || status.size <= CHECKSUM_BYTES || status.size > MAX_CACHE_BYTES) return;
  return withBytes(path, ['', ''], (bytes) => {
    const cachedData = bytes.subarray(CHECKSUM_BYTES);
    if (bytes.readUInt32BE() !== crc32(cachedData)) return undefined;
    const script = new Script(source, { filename, cachedData });
    return script.cachedDataRejected ? undefined : script;
  });
}

function writeCode(path: string, code: Buffer): void {
  const checksum = Buffer.alloc(CHECKSUM_BYTES);
  checksum.writeUInt32BE(crc32(code));
  const temporary = `${path}.${Math.random().toString(36).slice(2)}`;
  try {
    fs.writeFileSync(temporary, checksum, { flag: 'wx', mode: 0o600 });
    fs.appendFileSync(temporary, code, { mode: 0o600 });
    fs.renameSync(temporary, path);
  } catch {
    fs.rmSync(temporary, { force: true });
  }
}

/** Removes the oldest files, until the rest are within the limit. */
function trim(directory: string): void {
  const files = fs.readdirSync(directory).flatMap((name) => {
    const path = join(directory, name);
    const status = CACHE_FILE.test(name) && fs.lstatSync(path, { throwIfNoEntry: false });
    return status ? { path, status } : [];
  });
  let totalBytes = 0;
  for (const { path, status } of files.sort((a, b) => b.status.mtimeMs - a.status.mtimeMs)) {
    totalBytes += Math.max(status.size, status.blocks * 512);
    if (totalBytes > MAX_CACHE_BYTES) fs.rmSync(path, { force: true });
  }
}

/**
 * Gives a `require` for the CommonJS files of the build in `buildDir`. Programs that share a file compile different parts
 * of it, so each has a cache under its own name.
 */
export function cachingRequire(buildDir: string, program: string): (name: string) => unknown {
  const directory = cacheDirectory();
  const plainRequire = createRequire(join(buildDir, '/'));
  const modules = new Map<string, { exports: unknown }>();
  const unsaved = new Map<string, Script>();
  const runtime = crc32(`${process.version} ${process.versions.v8} ${process.arch}`);

  function save(): void {
    if (!directory || unsaved.size === 0) return;
    for (const [path, script] of unsaved) attempt(() => writeCode(path, script.createCachedData()));
    unsaved.clear();
    attempt(() => trim(directory));
  }

  function compile(filename: string): Script {
    const [source, digest] = withBytes(
      filename,
      WRAPPER,
      (bytes) => [bytes.toString(), crc32(bytes, runtime)] as const,
    );
    if (!directory) return new Script(source, { filename });
    const path = join(directory, `${program}.${basename(filename)}.${digest.toString(16)}.v8`);
    const cached = attempt(() => compileFromCache(path, source, filename));
    if (cached) return cached;
    const script = new Script(source, { filename });
    if (unsaved.size === 0) setTimeout(save, SAVE_AFTER_MS).unref();
    unsaved.set(path, script);
    return script;
  }

  function load(name: string): unknown {
    if (!CHUNK.test(name)) return plainRequire(name);
    const known = modules.get(name);
    if (known) return known.exports;
    const module = { exports: {} };
    const filename = join(buildDir, name);
    modules.set(name, module);
    try {
      compile(filename).runInThisContext()(module.exports, load, module, filename, buildDir, save);
    } catch (error) {
      modules.delete(name);
      throw error;
    }
    return module.exports;
  }

  process.once('exit', save);
  return load;
}
