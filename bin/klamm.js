#!/usr/bin/env node
// This is CommonJS, since Node's loader of ES modules would add a tenth to a start.
// These two have builds of their own. In that of all commands, what they share with others lies in dozens of files.
const [, , command] = process.argv;
require(['start', 'dump-log'].includes(command) ? `../dist/cli-${command}.cjs` : '../dist/cli.cjs');
