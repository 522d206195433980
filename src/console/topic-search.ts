// A search of all of a topic's partitions. It asks for many partitions' pages at once, and merges them by time.
import type { RecordLine } from '../reports/console/jobs.ts';
import type { SearchPage } from '../reports/console/search.ts';

const MIB = 1024 * 1024;
const PAGE_RECORDS = 50;
export const MAX_FOUND_RECORDS = 1000;
/** One go reads about this much, and then waits to be told to go on. */
const BYTES_PER_GO = 1024 * MIB;
/** One round over all partitions reads about this much, so that none waits long for the others. */
const BYTES_PER_ROUND = 64 * MIB;
const RECORDS_PER_ROUND = 500;
/** A broker takes no more in one request. */
const PARTITIONS_PER_REQUEST = 200;

export type FoundRecord = RecordLine & { readonly partition: number };

/** The response has pages for some of the partitions in `at`, and at least for one. */
type Ask = (params: {
  at: string;
  limit: number;
  bytes: number;
}) => Promise<{ nowMs: number; pages: readonly SearchPage[] }>;

interface Cursor {
  readonly partition: number;
  /** The next request goes on from this offset. The first has none. */
  offset: number | null;
  isDone: boolean;
  last: FoundRecord | undefined;
}

export interface Found {
  /** The first response was made at this time. */
  readonly nowMs: number | undefined;
  readonly records: readonly FoundRecord[];
  /** This many partitions have been searched to their ends. */
  readonly doneCount: number;
  readonly searchedBytes: number;
  /** Each names a partition that was not searched, or not all of it, and says why. */
  readonly gaps: readonly string[];
  readonly hasMore: boolean;
}

export class TopicSearch {
  readonly #ask: Ask;
  readonly #isForward: boolean;
  readonly #cursors: Cursor[];
  readonly #gaps: string[] = [];
  #records: FoundRecord[] = [];
  #wantedCount = 0;
  #failedCount = 0;
  #searchedBytes = 0;
  #nowMs: number | undefined;

  /** A forward search begins at a time, which `ask` adds to each request. */
  constructor(partitions: readonly number[], isForward: boolean, ask: Ask) {
    this.#ask = ask;
    this.#isForward = isForward;
    this.#cursors = partitions.map((partition) => ({ partition, offset: null, isDone: false, last: undefined }));
  }

  get found(): Found {
    const endedCount = this.#cursors.filter(({ isDone }) => isDone).length;
    return {
      nowMs: this.#nowMs,
      records: this.#records.slice(0, this.#wantedCount),
      doneCount: endedCount - this.#failedCount,
      searchedBytes: this.#searchedBytes,
      gaps: [...this.#gaps],
      hasMore: endedCount < this.#cursors.length || this.#records.length > this.#wantedCount,
    };
  }

  /** Finds a page more, or goes on with the page that the last go left unfinished. */
  async go(signal: AbortSignal, onProgress: () => void): Promise<void> {
    if (this.#records.length >= this.#wantedCount)
      this.#wantedCount = Math.min(MAX_FOUND_RECORDS, this.#wantedCount + PAGE_RECORDS);
    const limitBytes = this.#searchedBytes + BYTES_PER_GO;
    for (let needy = this.#needy(); needy.length > 0; needy = this.#needy()) {
      const limit = Math.ceil(RECORDS_PER_ROUND / needy.length);
      const bytes = Math.max(MIB, Math.floor(BYTES_PER_ROUND / needy.length));
      const waiting = new Map(needy.map((cursor) => [cursor.partition, cursor]));
      while (waiting.size > 0 && !signal.aborted) {
        const pages = await this.#askFor([...waiting.values()].slice(0, PARTITIONS_PER_REQUEST), { limit, bytes });
        // A search that is stopped and resumed must not take the same pages twice.
        if (signal.aborted) return;
        for (const page of pages) {
          this.#advance(waiting.get(page.partition) as Cursor, page);
          waiting.delete(page.partition);
        }
        // One more than can be shown is kept, to tell that there are more.
        this.#records = this.#records.sort((a, b) => this.#compare(a, b)).slice(0, MAX_FOUND_RECORDS + 1);
        onProgress();
      }
      if (signal.aborted || this.#searchedBytes >= limitBytes) return;
    }
  }

  #compare(a: FoundRecord, b: FoundRecord): number {
    return (this.#isForward ? 1 : -1) * (a.timestamp - b.timestamp || a.offset - b.offset || a.partition - b.partition);
  }

  /** A partition can add nothing to a full page once it has given a record that comes after that page. */
  #needy(): Cursor[] {
    const edge = this.#records[this.#wantedCount - 1];
    return this.#cursors.filter(({ isDone, last }) => !isDone && !(edge && last && this.#compare(last, edge) >= 0));
  }

  async #askFor(cursors: readonly Cursor[], limits: { limit: number; bytes: number }): Promise<readonly SearchPage[]> {
    const at = cursors.map(({ partition, offset }) => (offset === null ? partition : `${partition}.${offset}`));
    try {
      const { nowMs, pages } = await this.#ask({ at: at.join('_'), ...limits });
      this.#nowMs ??= nowMs;
      return pages;
    } catch (error) {
      const failed = { records: [], nextOffset: null, searchedBytes: 0, damage: [], problem: (error as Error).message };
      return cursors.map(({ partition }) => ({ partition, ...failed }));
    }
  }

  #advance(cursor: Cursor, { partition, nextOffset, damage, problem, ...page }: SearchPage): void {
    const records = page.records.map((record) => ({ ...record, partition }));
    this.#records.push(...records);
    this.#searchedBytes += page.searchedBytes;
    this.#gaps.push(...damage.map((text) => `Partition ${partition}: ${text}`));
    cursor.last = records.at(-1) ?? cursor.last;
    cursor.offset = nextOffset;
    cursor.isDone = nextOffset === null;
    if (problem === null) return;
    this.#failedCount++;
    this.#gaps.push(`Partition ${partition} was not searched to its end. ${problem}`);
  }
}
