import type { ConfigRow } from '../definition.ts';
import { atLeast } from '../rules.ts';

// biome-ignore format: a table
export const TRANSACTION_CONFIGS = [
  ['transaction.max.timeout.ms', 'int', '900000', atLeast(1), 'nowhere',
    'The longest transaction.timeout.ms that a producer may ask for.'],
  ['transaction.abort.timed.out.transaction.cleanup.interval.ms', 'int', '10000', atLeast(1), 'nowhere',
    'How often transactions that have timed out are aborted, and markers that failed are tried again.'],
  ['transactional.id.expiration.ms', 'int', '604800000', atLeast(1), 'nowhere',
    'How long an unused transactional id is remembered.'],
  ['transaction.remove.expired.transaction.cleanup.interval.ms', 'int', '3600000', atLeast(1), 'nowhere',
    'How often unused transactional ids are looked for.'],
  ['transaction.state.log.num.partitions', 'int', '50', atLeast(1), 'nowhere',
    'The partitions that __transaction_state is made with.'],
  ['transaction.state.log.segment.bytes', 'int', '104857600', atLeast(1), 'nowhere',
    'The segment.bytes that __transaction_state is made with.'],
] as const satisfies readonly ConfigRow[];
