import { KlammError } from '../platform/errors.ts';

const SIZE_BYTES = 4;
/** A response holds at least its correlation id. */
const MIN_RESPONSE_BYTES = 4;
const MAX_RESPONSE_BYTES = 256 * 1024 * 1024;

/** Cuts a stream into responses, and hands each over without its size. Throws at a size that none can have. */
export function splitFrames(onFrame: (frame: Buffer) => void): (chunk: Buffer) => void {
  let chunks: Buffer[] = [];
  let heldBytes = 0;
  let neededBytes = SIZE_BYTES;
  return (chunk) => {
    chunks.push(chunk);
    heldBytes += chunk.length;
    if (heldBytes < neededBytes) return;
    let rest = chunks.length === 1 ? chunk : Buffer.concat(chunks);
    for (neededBytes = SIZE_BYTES; rest.length >= SIZE_BYTES; neededBytes = SIZE_BYTES) {
      const sizeBytes = rest.readInt32BE(0);
      if (sizeBytes < MIN_RESPONSE_BYTES || sizeBytes > MAX_RESPONSE_BYTES) {
        const cause =
          rest.toString('latin1', 0, SIZE_BYTES) === 'HTTP'
            ? 'The response is HTTP'
            : `A response claims ${sizeBytes} bytes`;
        const message = `${cause}. Check that the address is a plaintext Kafka listener.`;
        throw new KlammError('KLAMM_MALFORMED', message);
      }
      neededBytes += sizeBytes;
      if (rest.length < neededBytes) break;
      onFrame(rest.subarray(SIZE_BYTES, neededBytes));
      rest = rest.subarray(neededBytes);
    }
    chunks = rest.length > 0 ? [rest] : [];
    heldBytes = rest.length;
  };
}
