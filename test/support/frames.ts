import { Inbox } from '../../src/platform/net/inbox.ts';

/** Gives a listener for a socket's `data` events, which hands over a copy of each frame without its size. */
export function splitFrames(onFrame: (frame: Buffer) => void) {
  const inbox = new Inbox(256 << 20, 'responses');
  return (chunk: Buffer) => {
    inbox.append(chunk);
    while (inbox.hasFrame) onFrame(Buffer.from(inbox.bytes.subarray(inbox.takeFrame(), inbox.at)));
    inbox.keep();
  };
}
