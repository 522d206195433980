import { messageOf } from '../../platform/errors.ts';
import type { Logger } from '../../platform/logger.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { Controller, type Decide } from '../controller.ts';
import type { MetadataImage } from '../image.ts';
import type { MetadataLog } from '../metadata-log.ts';

/** A single node's, which is its metadata log's only writer. */
export class LocalController extends Controller {
  readonly #metadataLog: MetadataLog;
  readonly #logger: Logger;
  #closing: Promise<void> | undefined;

  constructor(parts: { image: MetadataImage; metadataLog: MetadataLog; nodeId: number; logger: Logger }) {
    super(parts);
    this.#metadataLog = parts.metadataLog;
    this.#logger = parts.logger;
  }

  get end(): MetadataLog['end'] {
    return this.#metadataLog.end;
  }

  change<T>(decide: Decide<T>): Promise<T> {
    return this.enqueue(async () => {
      const { records, result } = decide(this.image);
      if (records.length === 0) return result;
      try {
        await this.#metadataLog.append(records);
      } catch (error) {
        if (error instanceof ApiError) throw error;
        const message = `The metadata change was not stored: ${messageOf(error)}`;
        this.#logger.error(message);
        throw new ApiError(ErrorCode.KAFKA_STORAGE_ERROR, message);
      }
      await this.publish(records);
      return result;
    });
  }

  close(): Promise<void> {
    this.#closing ??= this.drain().then(() => this.#metadataLog.close());
    return this.#closing;
  }
}
