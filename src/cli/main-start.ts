// `klamm start` alone. In the build of all commands, the code that it shares with them lies in over a hundred files.
import { defineStart } from './definitions/start.ts';
import { emptyProgram, runProgram } from './shell.ts';
import './start.ts';

const program = emptyProgram();
defineStart(program);
runProgram(program);
