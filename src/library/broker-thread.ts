// The entry point of the thread that `startBroker` starts.
import { createMachine } from '../node/machine.ts';
import { type RunningBroker, startBroker } from '../node/start-broker.ts';
import { descriptorLimit } from '../platform/disk/node-disk.ts';
import { serveCalls } from '../platform/threads/serve-calls.ts';
import type { Launch } from './broker.ts';
import { addressesOf, prepare } from './embedded.ts';

let broker: RunningBroker | undefined;

serveCalls(async (name, input) => {
  if (name === 'close') return broker?.close();
  const { settings, logger } = prepare(input as Launch);
  // The program around the broker needs descriptors too.
  const limit = Math.floor(descriptorLimit() / 2);
  broker = await startBroker({ machine: createMachine(logger), settings, descriptorLimit: limit });
  return addressesOf(broker, settings);
});
