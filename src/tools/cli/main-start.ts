import { defineStart } from './definitions/start.ts';
import { emptyProgram, runProgram } from './shell.ts';
import './start.ts';

const program = emptyProgram();
defineStart(program);
runProgram(program);
