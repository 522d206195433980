/** Commander's parser for an option that can be repeated. */
export function repeated(next: string, all: string[] = []): string[] {
  return [...all, next];
}
