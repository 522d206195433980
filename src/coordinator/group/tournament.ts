/** Finds the lowest of some changing scores in logarithmic time. Of equal scores, the first wins. */
export class Tournament {
  readonly #scores: Float64Array;
  /** Node `n` holds the better of nodes `2n` and `2n + 1`. The second half are the leaves, in order. */
  readonly #winners: Int32Array;

  constructor(scores: readonly number[]) {
    const width = 2 ** Math.ceil(Math.log2(Math.max(1, scores.length)));
    this.#scores = new Float64Array(width).fill(Infinity);
    this.#scores.set(scores);
    this.#winners = new Int32Array(2 * width);
    for (let place = 0; place < width; place++) this.#winners[width + place] = place;
    for (let node = width - 1; node > 0; node--) this.#play(node);
  }

  /** The place of the lowest score. */
  get winner(): number {
    return this.#winners[1] as number;
  }

  set(place: number, score: number): void {
    this.#scores[place] = score;
    for (let node = (this.#scores.length + place) >> 1; node > 0; node >>= 1) this.#play(node);
  }

  #play(node: number): void {
    const left = this.#winners[2 * node] as number;
    const right = this.#winners[2 * node + 1] as number;
    this.#winners[node] = (this.#scores[right] as number) < (this.#scores[left] as number) ? right : left;
  }
}
