#!/usr/bin/env node
// These two have builds of their own. In that of all commands, what they share with others lies in dozens of files.
const [, , command] = process.argv;
await import(['start', 'dump-log'].includes(command) ? `../dist/cli-${command}.js` : '../dist/cli.js');
