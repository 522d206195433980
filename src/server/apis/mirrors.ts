// The requests of `klamm mirror`, and those that brokers send one another for it.

import { rejectionOf } from '../../metadata/decisions/api-result.ts';
import type { Mirrors } from '../../mirror/mirrors.ts';
import {
  CommitMirroredOffsets,
  DescribeMirroredLogs,
  DescribeMirrors,
  PutMirror,
  StopMirror,
} from '../../protocol/mirror-messages.ts';
import { type BrokerContext, serve } from '../context.ts';

function onAnyBroker<T>(broker: BrokerContext, work: (mirrors: Mirrors) => T | Promise<T>) {
  return broker.mirrors.load().then(work).catch(rejectionOf);
}

function onController<T>(broker: BrokerContext, work: (mirrors: Mirrors) => Promise<T>) {
  return onAnyBroker(broker, (mirrors) => {
    mirrors.expectController();
    return work(mirrors);
  });
}

export const putMirror = serve(PutMirror, (request, _call, broker) =>
  onController(broker, async (mirrors) => ({ mirrors: [await mirrors.put(request)] })),
);

export const describeMirrors = serve(DescribeMirrors, ({ name }, _call, broker) =>
  onController(broker, async (mirrors) => {
    const wanted = name === null ? mirrors.all : [mirrors.find(name)];
    return { mirrors: await Promise.all(wanted.map((mirror) => mirror.describe())) };
  }),
);

export const stopMirror = serve(StopMirror, ({ name, isForced }, _call, broker) =>
  onController(broker, async (mirrors) => {
    const { status, ...outcome } = await mirrors.find(name).stop(isForced);
    return { ...outcome, mirrors: [status] };
  }),
);

export const describeMirroredLogs = serve(DescribeMirroredLogs, ({ name }, _call, broker) =>
  onAnyBroker(broker, (mirrors) => ({ partitions: mirrors.find(name).fetcher.followers.map((each) => each.status()) })),
);

export const commitMirroredOffsets = serve(CommitMirroredOffsets, (request, _call, broker) =>
  onAnyBroker(broker, (mirrors) => mirrors.commit(request).then(() => ({}))),
);
