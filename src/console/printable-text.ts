// A group's id, or any other text of a client's, can be part of a sentence. A control character in it, such as one that
// reverses what follows, must not change how that sentence reads.
import { options } from 'preact';
import { printable } from '../platform/logger.ts';

/** From now on, all text on the page shows its control characters as escapes, except for tabs and ends of lines. */
export function escapeAllText(): void {
  options.vnode = (node) => {
    // Preact makes a node of each text, with the text in place of the props.
    const { props } = node as { props: unknown };
    if (typeof props === 'string') Object.assign(node, { props: props.replace(/[^\t\n\r]+/g, printable) });
  };
}
