import { defineDumpLog } from './definitions/dump-log.ts';
import { emptyProgram, runProgram } from './shell.ts';
import './dump-log.ts';

const program = emptyProgram();
defineDumpLog(program);
runProgram(program);
