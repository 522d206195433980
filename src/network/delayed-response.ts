/**
 * A response that is not known yet. Unlike a promise it is passed on at once, with no trip through the microtask queue.
 */
export class DelayedResponse<PartitionResponse> {
  /** Whether the connection's next request must wait for this answer. If not, this one's place in line is settled. */
  readonly holdsConnection: boolean;
  /** Set by the connection as soon as the handler returns. It encodes the response before it returns. */
  onResponse: (response: PartitionResponse) => void = () => {};
  /** Set by the handler: the connection has closed, and no response is wanted. */
  onAbandoned: (() => void) | undefined;

  constructor(holdsConnection: boolean) {
    this.holdsConnection = holdsConnection;
  }
}
