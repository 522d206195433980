/** An answer that is not known yet. Unlike a promise it is passed on at once, with no trip through the microtask queue. */
export class Later<Answer> {
  /** Whether the connection's next request must wait for this answer. If not, this one's place in line is settled. */
  readonly holdsConnection: boolean;
  /** Set by the connection as soon as the handler returns. It encodes the answer before it returns. */
  onAnswer: (answer: Answer) => void = () => {};
  /** Set by the handler: the connection has closed, and no answer is wanted. */
  onAbandoned: (() => void) | undefined;

  constructor(holdsConnection: boolean) {
    this.holdsConnection = holdsConnection;
  }
}
