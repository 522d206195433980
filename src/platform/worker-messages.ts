/** To a worker. `null` tells it to exit. */
export type Order = { name: string; input: unknown } | null;

/** From a worker: any number of reports, then one of the others. A cancelled job is done, with no output. */
export type Notice =
  | { kind: 'report'; report: unknown }
  | { kind: 'done'; output: unknown }
  | { kind: 'failed'; message: string; code: string | undefined; stack: string | undefined };

/** The values of a worker's shared flag. A job never gives up the thread, so a message could not reach it. */
export const Flag = { go: 0, cancel: 1 } as const;
