export function buildMutant(): string {
  throw new Error('todo');
}
