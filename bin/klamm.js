#!/usr/bin/env node
await import(process.argv[2] === 'start' ? '../dist/cli-start.js' : '../dist/cli.js');
