/** An answer that is not known yet. Unlike a promise it is passed on at once, with no trip through the microtask queue. */
export class Later<Answer> {
  /** Set by the connection before the handler's turn ends. */
  onAnswer: (answer: Answer) => void = () => {};
  /** Set by the handler: the connection has closed, and no answer is wanted. */
  onAbandoned: (() => void) | undefined;
}
