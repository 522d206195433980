import { resolve } from 'node:path';
import { badArgument, fieldsOf, flagOf, mustBe } from '../arguments.ts';
import type { OpenLogOptions } from './types.ts';

/** A log's directory is that of a broker with this one topic. */
export const TOPIC = 'log';

const OPTIONS = ['onLog', 'readOnly'];

export function checkOpening(directory: unknown, config: unknown, options: unknown) {
  // A comma would make a list of directories.
  const path = typeof directory === 'string' && directory !== '' ? resolve(directory) : undefined;
  if (!path || /[,\0]|\s$/.test(path))
    throw mustBe('directory', 'a path with no comma or final space', path ?? directory);
  const { onLog, readOnly = false } = fieldsOf('options', options, OPTIONS) as OpenLogOptions & { readOnly?: unknown };
  if (onLog !== undefined && typeof onLog !== 'function') throw mustBe('onLog', 'a function', onLog);
  const names = Object.keys(fieldsOf('config', config));
  const misplaced = names.find((name) => OPTIONS.includes(name));
  if (misplaced)
    throw badArgument(`${misplaced} belongs in the third argument: openLog(directory, {}, { ${misplaced} }).`);
  const isReadOnly = flagOf('readOnly', readOnly);
  const unused = names[0] ?? (onLog && 'onLog');
  if (isReadOnly && unused) throw badArgument(`${unused} is for the writer, and means nothing with readOnly.`);
  return { path, onLog, isReadOnly };
}
