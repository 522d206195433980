// Java's login configuration (JAAS). `sasl.jaas.config` holds one login module, and a file holds sections of them:
//
//   KafkaServer {                                      // or NAME.KafkaServer for one listener, or KafkaClient
//     some.LoginModule required key="value" other=value;
//   };
//
// The text holds passwords, so no error repeats any of it.

import { fileURLToPath } from 'node:url';
import { readUserFile } from '../platform/disk/user-file.ts';
import { messageOf } from '../platform/errors.ts';
import { ConfigError } from './definition.ts';
import { decodeText } from './properties.ts';

export type Environment = Readonly<Record<string, string | undefined>>;

export interface LoginModule {
  readonly name: string;
  readonly options: ReadonlyMap<string, string>;
}

export interface JaasFile {
  /** The variable that names the file. */
  readonly variable: string;
  readonly path: string;
  /** Returns the sections by name. Throws a ConfigError if the file cannot be read. */
  read(): Map<string, LoginModule[]>;
}

const FILE_PROPERTY = 'java.security.auth.login.config';
const MAX_FILE_BYTES = 1024 * 1024;
const BLANKS = /(?:\s+|\/\/[^\r\n]*|\/\*[\s\S]*?\*\/)*/y;
/** Curly quotes, which come with text that is pasted from a page, would silently become part of a password. */
const TEXT = /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|(?![\u2018-\u201f])[^\s"'=;]+/sy;
const NAME = /[\w.$*-]+|"[\w.$*-]+"/y;
const FLAG = /(?:required|requisite|sufficient|optional)\b/iy;
const ESCAPES: Readonly<Record<string, string>> = { n: '\n', t: '\t', r: '\r', b: '\b', f: '\f', a: '\x07', v: '\v' };

function unquoted(text: string): string {
  if (!/^["']/.test(text)) return text;
  return text.slice(1, -1).replace(/\\([0-3][0-7]{2}|[0-7]{1,2}|.)/gs, (_, escaped: string) => {
    return /^[0-7]/.test(escaped) ? String.fromCharCode(Number.parseInt(escaped, 8)) : (ESCAPES[escaped] ?? escaped);
  });
}

class Parser {
  readonly #text: string;
  readonly #fault: (expected: string, line: number) => Error;
  #at = 0;

  constructor(text: string, fault: (expected: string, line: number) => Error) {
    this.#text = text;
    this.#fault = fault;
  }

  take(pattern: RegExp): string | undefined {
    BLANKS.lastIndex = this.#at;
    this.#at += BLANKS.exec(this.#text)?.[0].length ?? 0;
    pattern.lastIndex = this.#at;
    const token = pattern.exec(this.#text)?.[0];
    this.#at += token?.length ?? 0;
    return token;
  }

  expect(pattern: RegExp, expected: string): string {
    const token = this.take(pattern);
    if (token !== undefined) return unquoted(token);
    throw this.#fault(expected, this.#text.slice(0, this.#at).split('\n').length);
  }

  module(): LoginModule {
    const name = this.expect(NAME, 'the name of a login module, or }');
    this.expect(FLAG, '"required" after the name of the login module');
    const options = new Map<string, string>();
    while (!this.take(/;/y)) {
      const key = this.expect(/(?!\})(?:"[^"]*"|'[^']*'|[^\s"'=;]+)/y, 'a semicolon after the last option');
      this.expect(/=/y, 'key="value", or a semicolon after the last option');
      options.set(key, this.expect(TEXT, 'a value in straight quotes'));
    }
    return { name, options };
  }
}

/** Returns the options of the one login module in a `sasl.jaas.config`. */
export function jaasOptions(configName: string, text: string): ReadonlyMap<string, string> {
  const form = 'org.apache.kafka.common.security.plain.PlainLoginModule required key="value" key="value";';
  const message = `${configName} must be one login module, with straight quotes and its semicolon, in the form ${form}`;
  const parser = new Parser(text, () => new ConfigError(configName, message));
  const { options } = parser.module();
  parser.expect(/$/y, 'the end');
  return options;
}

/** Writes a module as the value of a `sasl.jaas.config`. */
export function jaasText({ name, options }: LoginModule): string {
  const quoted = (text: string): string => `"${text.replace(/["\\]/g, '\\$&')}"`;
  const pairs = [...options].map(([key, value]) => ` ${quoted(key)}=${quoted(value)}`);
  return `${name} required${pairs.join('')};`;
}

/**
 * Returns the modules that serve a mechanism as one, or undefined if there is none. As in Kafka, the first value of an
 * option counts.
 */
export function moduleFor(mechanism: string, modules: readonly LoginModule[]): LoginModule | undefined {
  const suffix = `.${mechanism.replace(/-.*/, '')}LoginModule`.toLowerCase();
  const own = modules.filter(({ name }) => name.toLowerCase().endsWith(suffix));
  return own[0] && { name: own[0].name, options: new Map(own.toReversed().flatMap(({ options }) => [...options])) };
}

/** Kafka's scripts hand these variables to Java, where the last value of a property wins. */
function javaProperties(env: Environment): Map<string, { value: string; variable: string }> {
  const others = Object.keys(env).filter((name) => /^KAFKA_(?!JMX_)\w+_OPTS$/.test(name));
  const properties = new Map<string, { value: string; variable: string }>();
  for (const variable of ['JAVA_TOOL_OPTIONS', ...others, 'KAFKA_OPTS', 'EXTRA_ARGS']) {
    // A Compose file's list of variables keeps the quotes around a value.
    for (const [, name = '', value = ''] of (env[variable] ?? '').matchAll(/(?:^|[\s"'])-D([^\s=]+)=(\S*)/g)) {
      properties.set(name, { value: value.replace(/^["']|["']+$/g, ''), variable });
    }
  }
  return properties;
}

function parseSections(parser: Parser, expand: (value: string) => string): [string, LoginModule[]][] {
  const sections: [string, LoginModule[]][] = [];
  while (parser.take(/$/y) === undefined) {
    const section = parser.expect(NAME, 'the name of a section, such as KafkaServer. A comment begins with //');
    parser.expect(/\{/y, '{ after the name of the section');
    const modules: LoginModule[] = [];
    while (!parser.take(/\}/y)) {
      const { name, options } = parser.module();
      modules.push({ name, options: new Map([...options].map(([key, value]) => [key, expand(value)])) });
    }
    parser.expect(/;/y, 'a semicolon after }');
    sections.push([section, modules]);
  }
  return sections;
}

/** Finds the JAAS file that Kafka's scripts would give Java. It is read only on demand, as there. */
export function jaasFileOf(env: Environment): JaasFile | undefined {
  const properties = javaProperties(env);
  const named = properties.get(FILE_PROPERTY);
  if (!named?.value) return undefined;
  const { variable } = named;
  // A second equals sign tells Java to read no other file.
  const path = named.value.replace(/^=/, '');
  const fault = (cause: string): ConfigError => new ConfigError(variable, `The JAAS file in ${variable}: ${cause}`);
  const expand = (value: string): string =>
    value.replace(/\$\{(?!\{)([^}]*)\}/g, (_, name: string) => {
      const known = name === '/' ? '/' : (properties.get(name)?.value ?? (name === 'user.home' ? env.HOME : undefined));
      if (known !== undefined) return known;
      throw fault(
        `${path} has a \${...} that names no Java property. Give it with -D in ${variable}, or write the value.`,
      );
    });
  function read(): Map<string, LoginModule[]> {
    let text: string;
    try {
      text = decodeText(readUserFile(path.startsWith('file:') ? fileURLToPath(path) : path, MAX_FILE_BYTES));
    } catch (error) {
      throw fault(messageOf(error));
    }
    const parser = new Parser(text, (expected, line) => fault(`${path}, line ${line}: expected ${expected}.`));
    const sections = parseSections(parser, expand);
    const byName = new Map(sections);
    if (byName.size < sections.length) throw fault(`${path} has two sections of one name. Merge them.`);
    return byName;
  }
  return { variable, path, read };
}
