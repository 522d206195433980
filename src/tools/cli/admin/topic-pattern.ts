import { messageOf } from '../../../platform/errors.ts';
import { mistake } from '../definitions/shared.ts';

/** A test of whole names. Kafka's tools drop blanks and outer quotes, and read a comma as "or". */
export function topicPattern(text: string): (topic: string) => boolean {
  const source = text
    .replaceAll(' ', '')
    .replaceAll(',', '|')
    .replace(/^["']+|["']+$/g, '');
  try {
    // Alone first, so that a stray bracket cannot pair with those around it.
    const pattern = new RegExp(`^(?:${new RegExp(source).source})$`);
    return (topic) => pattern.test(topic);
  } catch (error) {
    throw mistake(`"${text}" is neither a topic nor a pattern (${messageOf(error)}). Write it like 'orders.*'.`);
  }
}
