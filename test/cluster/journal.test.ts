import { MemoryEtcd } from '../../src/testing/memory-etcd.ts';
import { journalContract } from './journal-contract.ts';

journalContract(() => new MemoryEtcd().connect());
