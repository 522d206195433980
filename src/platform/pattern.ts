// Patterns come from clients, so they are matched in linear time, by the RE2 syntax that Kafka also uses.
import { messageOf } from './errors.ts';
import { loadPackage } from './lazy.ts';

export interface PatternLimits {
  maxLength: number;
  /** The time to match also grows with the number of instructions, which counted repeats multiply. */
  maxInstructions: number;
}

/** A test of whole texts, or why the pattern is rejected. */
export function compileLinear(pattern: string, limits: PatternLimits): ((text: string) => boolean) | { fault: string } {
  const { maxLength, maxInstructions } = limits;
  if (pattern.length > maxLength) return { fault: `it is longer than ${maxLength} characters` };
  const { RE2JS } = loadPackage<typeof import('re2js')>('re2js');
  try {
    const compiled = RE2JS.compile(pattern);
    if (compiled.programSize() > maxInstructions)
      return { fault: `it takes more than ${maxInstructions} instructions` };
    return (text) => compiled.matches(text);
  } catch (error) {
    return { fault: messageOf(error).slice(0, 200) };
  }
}
