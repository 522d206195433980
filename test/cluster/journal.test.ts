import { MemoryEtcd } from '../support/memory-etcd.ts';
import { journalContract } from './journal-contract.ts';

journalContract(() => new MemoryEtcd().connect());
