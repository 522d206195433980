import { buildBatch } from '../../src/record/build.ts';
import { BatchError, type BatchRules, checkBatch } from '../../src/record/check.ts';
import { At, CODECS, HEADER_BYTES, PREFIX_BYTES, writeChecksum } from '../../src/record/header.ts';

export const NOW = 1_800_000_000_000;

export const RULES: BatchRules = {
  compacts: false,
  compressionType: 'producer',
  compressionLevels: { gzip: -1, lz4: 9, zstd: 3 },
  maxDecompressedMessageBytes: 2147483639,
  maxMessageBytes: 1048588,
  timestampAfterMaxMs: 3_600_000,
  timestampBeforeMaxMs: Infinity,
  timestampType: 'CreateTime',
};

export const record = (fields = {}) => ({ key: Buffer.from('k'), value: Buffer.from('v'), timestamp: 1000, ...fields });

/** A changed copy, with a checksum that matches. */
export function edited(batch: Buffer, edit: (bytes: Buffer) => unknown) {
  const copy = Buffer.from(batch);
  edit(copy);
  writeChecksum(copy);
  return copy;
}

/** A batch whose payload the test makes from the plain records. */
export function withPayload(records, codec, make: (plain: Buffer) => Buffer) {
  const plain = buildBatch(records);
  return edited(Buffer.concat([plain.subarray(0, HEADER_BYTES), make(plain.subarray(HEADER_BYTES))]), (bytes) => {
    bytes.writeInt32BE(bytes.length - PREFIX_BYTES, At.length);
    bytes.writeInt16BE(CODECS.indexOf(codec), At.attributes);
  });
}

export function rejectionOf(batch: Buffer, rules = {}) {
  try {
    checkBatch(batch, { ...RULES, ...rules }, NOW);
  } catch (error) {
    if (error instanceof BatchError) return error;
    throw error;
  }
  throw new Error('The batch was accepted.');
}
