import { createProgram } from './program.ts';
import { runProgram } from './shell.ts';

const program = createProgram();
// The container image calls this under the names of Kafka's scripts.
if (process.argv[2] === 'kafka-tool') {
  import('./kafka-tools.ts').then(({ actAsKafkaTool }) => {
    actAsKafkaTool(program);
    runProgram(program);
  });
} else runProgram(program);
