// One small program for each client library, all with this command line:
//
//   produce ADDRESS TOPIC VALUE...
//     Writes each value, with itself as its key.
//   consume ADDRESS TOPIC GROUP COUNT classic|consumer default|read_committed
//     Joins the group with that protocol, prints COUNT values, commits and leaves.
//   copy ADDRESS TOPIC GROUP COUNT classic|consumer commit|abort
//     Reads as `consume` does. In one transaction, it then writes each value to TOPIC-copy, with `commit-` or `abort-`
//     before it, and adds the group's offsets.
//
// A program sets only what its action needs, and that a new group starts at the earliest offset.
import { join } from 'node:path';
import { built, java } from './support.ts';

interface ClientProgram {
  name: string;
  command: string[];
  /** The group protocols under which it can `consume`, and `copy`. */
  consumes: string[];
  copies: string[];
}

const CLASSIC = ['classic'];
const BOTH = ['classic', 'consumer'];

const here = (path: string) => join(import.meta.dirname, path);
const python = (file: string) => ['env', `PYTHONPATH=${built('python-libraries')}`, 'python3', here(`python/${file}`)];
const node = (file: string) => [process.execPath, join(built('node-programs'), file)];
const go = (file: string) => [join(built('go-programs'), file)];

export const PROGRAMS: ClientProgram[] = [
  { name: 'java', command: java('Client'), consumes: BOTH, copies: BOTH },
  { name: 'kcat', command: ['sh', here('kcat.sh')], consumes: CLASSIC, copies: [] },
  { name: 'confluent-kafka', command: python('with_confluent_kafka.py'), consumes: BOTH, copies: BOTH },
  { name: 'kafkajs', command: node('kafkajs.js'), consumes: CLASSIC, copies: CLASSIC },
  // Under the consumer protocol it gives TxnOffsetCommit generation 0, which Kafka refuses too.
  { name: 'platformatic', command: node('platformatic.js'), consumes: BOTH, copies: CLASSIC },
  { name: 'franz-go', command: go('franz'), consumes: BOTH, copies: BOTH },
  { name: 'sarama', command: go('sarama'), consumes: CLASSIC, copies: CLASSIC },
  { name: 'kafka-python', command: python('with_kafka_python.py'), consumes: CLASSIC, copies: CLASSIC },
];
