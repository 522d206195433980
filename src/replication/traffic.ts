/** What has gone in and out of a topic since the start. Requests count once for each partition. */
export class Traffic {
  bytesIn = 0;
  messagesIn = 0;
  bytesOut = 0;
  replicationBytesIn = 0;
  replicationBytesOut = 0;
  bytesRejected = 0;
  produceRequests = 0;
  failedProduceRequests = 0;
  fetchRequests = 0;
  failedFetchRequests = 0;

  add(other: Traffic): this {
    for (const key of Object.keys(other) as Exclude<keyof Traffic, 'add'>[]) this[key] += other[key];
    return this;
  }
}
