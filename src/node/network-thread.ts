// The entry point of network threads.

import { serveSockets } from '../platform/net/threads/serve-sockets.ts';
import { ProduceInspector } from '../server/produce/thread-checks.ts';

serveSockets(() => new ProduceInspector());
