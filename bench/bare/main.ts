// The least that a Node server can do for the loads of bench/load, and so the limit for a broker. It checks nothing and
// keeps no index. It relies on each connection repeating one request, and so decodes only the first.
// Its argument is a directory. It prints its port.
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { Inbox } from '../../src/platform/net/inbox.ts';
import { withOnread } from '../../src/platform/net/node-network.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { HOST } from '../../test/support/broker-process.ts';
import { appender } from './append.ts';
import type { Responder } from './responder.ts';
import { sender } from './send.ts';

const MAX_REQUEST_BYTES = 2 << 20;
const directory = process.argv[2];

function serve(accepted: Socket) {
  const inbox = new Inbox(MAX_REQUEST_BYTES);
  let responder: Responder | undefined;
  const socket = withOnread(accepted, {
    buffer: () => inbox.nextTarget(),
    callback(sizeBytes, target) {
      inbox.filled(target, sizeBytes);
      while (inbox.hasFrame) {
        const start = inbox.takeFrame();
        if (!responder) {
          const open = inbox.bytes.readInt16BE(start) === Produce.key ? appender : sender;
          responder = open(directory, inbox.bytes.subarray(start, inbox.at), socket);
        }
        responder.take(inbox.bytes, start);
      }
      responder?.flush?.();
      inbox.keep();
      return true;
    },
  });
  socket.on('error', () => {}).on('end', () => socket.destroy());
  socket.on('close', () => {
    inbox.clear();
    responder?.close();
  });
  socket.resume();
}

const server = createServer({ pauseOnConnect: true, noDelay: true }, serve);
server.listen(0, HOST, () => console.log((server.address() as AddressInfo).port));
