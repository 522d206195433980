// JSON for what brokers tell each other. A value that JSON lacks travels as an object with the one key `$`.

type Tagged = [kind: 'number' | 'bytes', string] | ['map', [unknown, unknown][]] | ['set', unknown[]] | ['none'];

function tagOf(value: unknown, isInArray: boolean): Tagged | undefined {
  if (typeof value === 'number') return Number.isFinite(value) ? undefined : ['number', `${value}`];
  if (value === undefined) return isInArray ? ['none'] : undefined;
  if (value instanceof Uint8Array) return ['bytes', Buffer.from(value).toString('base64')];
  if (value instanceof Map) return ['map', [...value]];
  return value instanceof Set ? ['set', [...value]] : undefined;
}

function untag(tagged: Tagged): unknown {
  switch (tagged[0]) {
    case 'number':
      return Number(tagged[1]);
    case 'bytes':
      return Buffer.from(tagged[1], 'base64');
    case 'map':
      return new Map(tagged[1]);
    case 'set':
      return new Set(tagged[1]);
    case 'none':
      return undefined;
  }
}

/** Functions are left out. Users' text may be a key only in a Map. */
export function pack(value: unknown): Buffer {
  const replace = function (this: Record<string, unknown>, key: string, converted: unknown): unknown {
    // A Buffer has been through its `toJSON` by now.
    const tagged = tagOf(this[key], Array.isArray(this));
    return tagged ? { $: tagged } : converted;
  };
  return Buffer.from(JSON.stringify([value], replace));
}

/** This is several times faster than a reviver. */
function revive(value: unknown): unknown {
  if (typeof value !== 'object' || value === null) return value;
  const fields = value as Record<string, unknown>;
  for (const key of Object.keys(fields)) if (typeof fields[key] === 'object') fields[key] = revive(fields[key]);
  return '$' in fields ? untag(fields.$ as Tagged) : value;
}

export function unpack<T>(bytes: Buffer): T {
  return (revive(JSON.parse(bytes.toString())) as [T])[0];
}
