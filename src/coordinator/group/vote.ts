/** The choice with the most votes, or of several the one that was voted for first. */
export function mostVoted(votes: Iterable<string | null | undefined>): string | undefined {
  const counts = new Map<string, number>();
  for (const vote of votes) if (typeof vote === 'string') counts.set(vote, (counts.get(vote) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1])[0]?.[0];
}
