// An empty `BASE.unflushed.deleted` stands beside a segment from its roll to its sync. A loss of power can take such a
// segment's last batches and leave the next segment, which looks just like the gap that the cleaner leaves. The mark is
// made before the next segment and goes before any cleaning, so recovery can tell them apart.
//
// The suffix has Kafka remove it. Kafka cleans such a segment, or builds on its gap, and the mark would then lie.

export const UNFLUSHED_MARK = /^\d{20}\.unflushed\.deleted$/;

export function unflushedMarkOf(dir: string, baseOffset: number): string {
  return `${dir}/${String(baseOffset).padStart(20, '0')}.unflushed.deleted`;
}
