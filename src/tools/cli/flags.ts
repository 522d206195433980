// Flags and parsers that several commands share. Every start loads this file, so it imports little.
import { type Command, InvalidArgumentError, Option } from 'commander';
import { parseDuration, parseSize } from '../../config/units.ts';
import { readUserFile } from '../../platform/disk/user-file.ts';
import { KlammError, messageOf } from '../../platform/errors.ts';

export interface ConnectFlags {
  bootstrapServer?: string | undefined;
  commandConfig?: string | undefined;
  commandProperty?: string[] | undefined;
}

/** Call this after the command's own options, since it also rejects a second value of those that take only one. */
export function withConnectFlags(command: Command): Command {
  command
    .option(
      '--bootstrap-server <host:port>',
      'brokers of Klamm or Kafka, with commas between (default: localhost:9092)',
    )
    .option('--command-config <file>', "a file of Kafka's client properties, for TLS, SASL and timeouts")
    .option('--command-property <key=value>', 'one client property, over the file; can be repeated', repeated);
  for (const option of command.options.filter(({ required }) => required)) {
    let count = 0;
    command.on(`option:${option.name()}`, () => {
      if (++count > 1 && !Array.isArray(command.getOptionValue(option.attributeName())))
        throw mistake(`Give ${option.long} only once.`);
    });
  }
  return command;
}

export interface RegistryFlags {
  schemaRegistry?: string | undefined;
  schemaRegistryConfig?: string | undefined;
}

export function withRegistryFlags(command: Command): Command {
  return command
    .option('--schema-registry <url>', 'decode Avro, Protobuf and JSON Schema by the schemas of this registry')
    .option('--schema-registry-config <file>', "the registry's basic.auth.user.info, bearer.auth.token and ssl.*");
}

export function mistake(message: string): KlammError {
  return new KlammError('KLAMM_BAD_USAGE', message);
}

/** Rejects the flags of Kafka's tool that Klamm lacks, each with the way out. */
export function reject(command: Command, reasons: Readonly<Record<string, string>>): Command {
  for (const [flags, reason] of Object.entries(reasons)) {
    const option = new Option(flags, `not supported: ${reason}`).hideHelp();
    command.addOption(option).on(`option:${option.name()}`, () => {
      throw new KlammError('KLAMM_UNSUPPORTED', `${option.long} is not supported: ${reason}.`);
    });
  }
  return command;
}

/** Commander's parser for a whole number. */
export function whole(min: number, max: number = Number.MAX_SAFE_INTEGER): (text: string) => number {
  const range = max === Number.MAX_SAFE_INTEGER ? (min < -1 ? '' : ` from ${min} on`) : ` from ${min} to ${max}`;
  return (text) => {
    if (/^[+-]?\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(`Give a whole number${range}.`);
  };
}

/** Commander's parser for the number of a broker or a partition. */
export const id = whole(0, 2 ** 31 - 1);

const AMOUNTS = {
  size: parseSize,
  duration: parseDuration,
  rate: (text: string) => parseSize(text.replace(/\/s$/, '')),
  minutes: (text: string) => parseDuration(text) / 60_000,
};

/** Commander's parser for a number with or without a unit. As in Kafka's tools, -1 is none. */
export function amount(kind: keyof typeof AMOUNTS, min = -1, max?: number): (text: string) => number {
  return (text) => whole(min, max)(/^[+-]?\d+$/.test(text) ? text : String(AMOUNTS[kind](text)));
}

/** As `choices`, in any case, which is how Kafka's tools read them. */
export function oneOf(option: Option, words: readonly string[]): Option {
  const parse = option.choices(words).parseArg;
  return option.argParser((text, previous) => parse?.(text.toLowerCase(), previous));
}

/** Its help shows the parent's flags too, and ends with the notes and one example. */
export function subcommandOf(parent: Command, name: string, description: string, example: string, notes = ''): Command {
  return parent
    .command(name)
    .description(description)
    .configureHelp({ showGlobalOptions: true })
    .addHelpText('after', `${notes}\nExample:\n  klamm ${parent.name()} ${name} ${example}`);
}

export function splitPair(pair: string, flag: string): [string, string] {
  const at = pair.indexOf('=');
  // The text is not repeated, as it may hold a password.
  if (at < 1) throw mistake(`${flag} takes key=value.`);
  return [pair.slice(0, at).trim(), pair.slice(at + 1)];
}

function flagOf(name: string): string {
  return `--${name.replace(/[A-Z]/g, (capital) => `-${capital.toLowerCase()}`)}`;
}

/** Gives the one flag of `names` that is set, and rejects none or several. */
export function exactlyOne<F extends object, const N extends keyof F & string>(flags: F, names: readonly N[]): N {
  const [name, ...others] = names.filter((each) => flags[each] !== undefined);
  if (name === undefined || others.length > 0) throw mistake(`Give exactly one of ${names.map(flagOf).join(', ')}.`);
  return name;
}

/** Rejects a flag that would have no effect. `uses` names the flags that each action takes. */
export function checkUses<F extends object>(
  flags: F,
  action: string,
  uses: Readonly<Record<string, readonly (keyof F & string)[]>>,
): void {
  const stray = Object.values(uses)
    .flat()
    .find((name) => flags[name] !== undefined && !uses[action]?.includes(name));
  if (stray) throw mistake(`${flagOf(stray)} does not go with ${flagOf(action)}. Leave it out.`);
}

export function commaList(text = ''): string[] {
  return text
    .split(',')
    .map((item) => item.trim())
    .filter(Boolean);
}

/** Adds the names that Kafka's tool still takes for flags that it has renamed. */
export function withOlderNames(command: Command, renamed: Readonly<Record<string, string>>): void {
  for (const [older, newer] of Object.entries(renamed)) {
    const option = new Option(`${older} <value>`, `an older name of ${newer}`).hideHelp();
    command.addOption(option).on(`option:${option.name()}`, (value) => {
      (command as Command & NodeJS.EventEmitter).emit(`option:${newer.slice(2)}`, value);
    });
  }
}

/** Commander's parser for an option that can be repeated. */
export function repeated(next: string, all: string[] = []): string[] {
  return [...all, next];
}

/** Kafka's tools drop blanks and outer quotes, and read a comma as "or". */
export function patternSourceOf(text: string): string {
  return text
    .replaceAll(' ', '')
    .replaceAll(',', '|')
    .replace(/^["']+|["']+$/g, '');
}

/** The pattern must match a whole name. */
export function topicPattern(text: string): (topic: string) => boolean {
  const source = patternSourceOf(text);
  try {
    // The pattern is first compiled alone, so that a stray bracket cannot pair with the brackets around it.
    const pattern = new RegExp(`^(?:${new RegExp(source).source})$`);
    return (topic) => pattern.test(topic);
  } catch (error) {
    throw mistake(`"${text}" is neither a topic nor a pattern (${messageOf(error)}). Write it like 'orders.*'.`);
  }
}

const MAX_PROPERTIES_BYTES = 1024 * 1024;

export function propertiesFileAt(path: string | undefined): { path: string; bytes: Buffer } | undefined {
  return path === undefined ? undefined : { path, bytes: readUserFile(path, MAX_PROPERTIES_BYTES) };
}

export const looksLikePath = (argument: string): boolean => /[/\\]|^\.\.?$/.test(argument);

/** A command that was given a path reads the disk, so these flags would be ignored. */
export function rejectConnectFlags({ bootstrapServer, commandConfig, commandProperty }: ConnectFlags): void {
  if ((bootstrapServer ?? commandConfig ?? commandProperty) === undefined) return;
  throw mistake('A path is read from the disk, so the flags that reach a broker have no use. Give one or the other.');
}
