import { type Definition, INT_MAX, LONG_MAX } from './definition.ts';
import { rejectionOf, splitList } from './values.ts';

const COMMENT = /(?:^|\s)(?:#|\/\/\s).*$/s;
// Curly quotes and dashes are escaped: one such character would have V8 keep the whole bundle's text at twice the size.
const QUOTED = /^["'\u201c\u2018`](.*)["'\u201d\u2019`]$/s;
const TIME_UNITS_MS: readonly [RegExp, number][] = [
  [/^(ms|millis|milliseconds?)$/, 1],
  [/^(s|secs?|seconds?)$/, 1000],
  [/^(m|mins?|minutes?)$/, 60_000],
  [/^(h|hrs?|hours?)$/, 3_600_000],
  [/^(d|days?)$/, 86_400_000],
  [/^(w|weeks?)$/, 604_800_000],
];

/** A comment or quotes, which would become part of a path or a name without any error. */
export function hasDecoration(text: string): boolean {
  return COMMENT.test(text) || QUOTED.test(text);
}

function undecorated(text: string): string {
  const bare = text.replace(COMMENT, '').trim().replace(/[;,]$/, '');
  return bare.replace(QUOTED, '$1').replace(/^[\u2212\u2013\u2014]/, '-');
}

/** How many of the config's own unit make one `unit`. */
function factorOf(name: string, unit: string): number {
  if (unit === '' || unit === 'l') return 1;
  const own = name.slice(name.lastIndexOf('.') + 1);
  const inMs = (word: string): number => TIME_UNITS_MS.find(([pattern]) => pattern.test(word))?.[1] ?? NaN;
  if (!/bytes|size/.test(name)) return inMs(unit) / inMs(own);
  return /^(b|bytes|[kmgt](i?b)?)$/.test(unit) ? 1024 ** 'bkmgt'.indexOf(unit.charAt(0)) : NaN;
}

function wholeNumber({ name, type }: Definition, text: string): string {
  if (/^(java\.lang\.)?long\.max_?value$/i.test(text)) return type === 'long' ? LONG_MAX : INT_MAX;
  if (/^(java\.lang\.)?int(eger)?\.max_?value$/i.test(text)) return INT_MAX;
  // One dot and three digits may as well be a fraction, so that form gets no suggestion.
  if (/^\d{1,3}\.\d{3}$/.test(text)) return text;
  if (/^-?\d{1,3}(([,_'\s]\d{3})+|(\.\d{3}){2,})$/.test(text)) return text.replace(/[,_'\s.]/g, '');
  let product = 1;
  for (const factor of text.toLowerCase().split('*')) {
    const [, digits, unit = ''] = /^(-?\d+(?:\.\d+)?(?:e[+-]?\d+)?)\s*([a-z]*)$/.exec(factor.trim()) ?? [];
    product *= Number(digits) * factorOf(name, unit);
  }
  // Units and exponents leave rounding noise in the last digits.
  const rounded = Math.round(product);
  return Number.isSafeInteger(rounded) && Math.abs(product - rounded) < 1e-6 && rounded !== 0 ? String(rounded) : text;
}

function word({ rule }: Definition, text: string): string {
  const meant = text.toLowerCase() === 'none' ? 'uncompressed' : text.toLowerCase();
  return rule?.choices?.find((choice) => choice.toLowerCase() === meant) ?? text;
}

function guess(definition: Definition, text: string): string {
  switch (definition.type) {
    case 'boolean':
      return text.replace(/^(yes|on|1|enabled)$/i, 'true').replace(/^(no|off|0|disabled)$/i, 'false');
    case 'double':
      if (/^double\.max_?value$/i.test(text)) return '1.7976931348623157E308';
      return /^\d+%$/.test(text) ? String(Number.parseInt(text, 10) / 100) : text.replace(/^0,(?=\d+$)/, '0.');
    case 'string':
      return word(definition, text);
    case 'list':
      return splitList(text.replace(/^\[(.*)\]$/, '$1'))
        .map((item) => word(definition, undecorated(item)))
        .join(',');
    default:
      return wholeNumber(definition, text);
  }
}

/** The valid value that was most likely meant by a bad one. It is only ever suggested. */
export function correctionOf(definition: Definition, text: string): string | undefined {
  const numeric = definition.type !== 'string' && definition.type !== 'list';
  const corrected = guess(definition, undecorated(numeric ? text.replace(/(#|\/\/|\(|;).*$/s, '') : text));
  return corrected !== '' && rejectionOf(definition, corrected) === undefined ? corrected : undefined;
}
