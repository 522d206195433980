import { codeOf, KlammError } from '../errors.ts';

/** A message to a worker. `null` tells the worker to exit. */
export type Order = { name: string; input: unknown } | null;

/** A worker sends any number of reports, and then one of the other notices. A cancelled job is done, with no output. */
export type Notice = { kind: 'report'; report: unknown } | { kind: 'done'; output: unknown } | Failure;

/** The values of a worker's shared flag. A job never gives up the thread, so a message could not reach it. */
export const Flag = { go: 0, cancel: 1 } as const;

/** A message to a CallThread. */
export type CallOrder =
  { kind: 'call'; id: number; name: string; input: unknown } | { kind: 'cancel'; id: number } | { kind: 'ping' };

/** The input of a call to a broker's thread. The bytes must own their memory. */
export interface JsonCall {
  text: string;
  bytes: Uint8Array | undefined;
}

export type Reply = { id: number } & ({ kind: 'done'; output: unknown } | Failure);
export type CallNotice = Reply | { kind: 'event'; event: string } | { kind: 'ping' };

/** What is left of an error that crosses between threads. */
export interface Failure {
  kind: 'failed';
  message: string;
  code: string | undefined;
  stack: string | undefined;
}

export function failureOf(thrown: unknown): Failure {
  const { message, stack } = thrown instanceof Error ? thrown : new Error(String(thrown));
  return { kind: 'failed', message, code: codeOf(thrown), stack };
}

export function errorOf({ message, code, stack }: Failure): Error {
  const error = code?.startsWith('KLAMM_')
    ? new KlammError(code as KlammError['code'], message)
    : Object.assign(new Error(message), code ? { code } : {});
  if (stack) error.stack = stack;
  return error;
}
