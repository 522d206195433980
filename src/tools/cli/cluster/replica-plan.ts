// Where added replicas go. Nothing that is there is moved or dropped.
export interface Assignment {
  readonly topic: string;
  readonly partition: number;
  /** The first is the preferred leader. */
  readonly replicas: readonly number[];
}

function tally(counts: Map<number, number>, ids: readonly number[], step = 1): void {
  for (const id of ids) counts.set(id, (counts.get(id) ?? 0) + step);
}

/** `racks` has the brokers that may be given replicas, at least `factor` of them. `all` counts towards their load. */
export function planReplicas(
  all: readonly Assignment[],
  short: readonly Assignment[],
  racks: ReadonlyMap<number, string | null>,
  factor: number,
): Assignment[] {
  const [held, led] = [new Map<number, number>(), new Map<number, number>()];
  for (const { replicas } of all) {
    tally(held, replicas);
    tally(led, replicas.slice(0, 1));
  }
  for (const { replicas } of short) tally(led, replicas.slice(0, 1), -1);
  const by = (counts: Map<number, number>, a: number, b: number): number => (counts.get(a) ?? 0) - (counts.get(b) ?? 0);
  return short.map((each) => {
    const replicas = [...each.replicas];
    const inRackOf = (id: number): number => replicas.filter((other) => racks.get(other) === racks.get(id)).length;
    while (replicas.length < factor) {
      const free = [...racks.keys()].filter((id) => !replicas.includes(id));
      const chosen = free.sort((a, b) => inRackOf(a) - inRackOf(b) || by(held, a, b) || a - b)[0] as number;
      replicas.push(chosen);
      tally(held, [chosen]);
    }
    const leader = replicas.filter((id) => racks.has(id)).sort((a, b) => by(led, a, b))[0] as number;
    tally(led, [leader]);
    const at = replicas.indexOf(leader);
    return { ...each, replicas: [...replicas.slice(at), ...replicas.slice(0, at)] };
  });
}
