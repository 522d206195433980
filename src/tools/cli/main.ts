import { createProgram } from './program.ts';
import { runProgram } from './shell.ts';

runProgram(createProgram());
