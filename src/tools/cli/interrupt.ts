/** A terminal and `npm run` each pass on the same Ctrl-C, which must not count as a second one. */
const ECHO_MS = 1000;
const INTERRUPTED_EXIT_CODE = 130;

export interface Interrupt {
  readonly hasCome: boolean;
  readonly arrival: Promise<void>;
}

export interface InterruptEvents {
  onFirst?(signal: string): void;
  /** The process ends right after this call. */
  onSecond?(signal: string): void;
}

/** The first SIGINT or SIGTERM asks for a clean stop. A later signal ends the process at once. */
export function watchInterrupts({ onFirst, onSecond }: InterruptEvents = {}): Interrupt {
  let firstMs: number | undefined;
  const arrival = new Promise<void>((resolve) => {
    const onSignal = (signal: string): void => {
      if (firstMs === undefined) {
        firstMs = performance.now();
        onFirst?.(signal);
        resolve();
      } else if (performance.now() - firstMs > ECHO_MS) {
        onSecond?.(signal);
        process.exit(INTERRUPTED_EXIT_CODE);
      }
    };
    process.on('SIGINT', onSignal).on('SIGTERM', onSignal);
  });
  return {
    arrival,
    get hasCome() {
      return firstMs !== undefined;
    },
  };
}
