import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { Properties } from '../../src/client/client-config.ts';
import { loadConfigs } from '../../src/config/load.ts';
import { plainValue, typedValue } from '../../src/config/typed-values.ts';
import { withNearestName } from '../../src/config/unknown-keys.ts';
import { configTexts } from '../../src/library/arguments.ts';

describe('durations and sizes in configs', () => {
  test.each([
    ['retention.ms', '30d', '2592000000'],
    ['retention.ms', '30 Days', '2592000000'],
    ['retention.ms', '1h 30min', '5400000'],
    ['retention.ms', '10m', '600000'],
    ['retention.bytes', '10m', '10485760'],
    ['retention.bytes', '10GiB', '10737418240'],
    ['retention.bytes', '10Gi', '10737418240'],
    ['retention.bytes', '1.5GB', '1500000000'],
    ['log.retention.hours', '2d', '48'],
    ['offsets.retention.minutes', '1w', '10080'],
    ['quota.window.size.seconds', '1m', '60'],
    ['log.cleaner.dedupe.buffer.size', '128MiB', '134217728'],
    ['producer_byte_rate', '1MiB/s', '1048576'],
    ['retention.ms', '9223372036854775807', '9223372036854775807'],
    ['retention.ms', '-1', '-1'],
    ['group.max.size', '10k', '10k'],
    ['broker.rack', '1d', '1d'],
  ])('%s=%s is %s', (name, typed, plain) => expect(plainValue(name, typed)).toBe(plain));

  test.each([
    ['retention.ms', '6M', 'Months and years'],
    ['retention.ms', '6 months', 'Months and years'],
    ['retention.ms', '1y', 'Months and years'],
    ['retention.ms', '10MB', 'takes a duration'],
    ['retention.ms', '1h30', 'takes a duration'],
    ['retention.bytes', '7d', 'takes a size'],
    ['log.retention.hours', '90m', 'whole hours'],
    ['segment.bytes', '2GiB', 'less than 2GiB'],
  ])('%s=%s is rejected', (name, typed, cause) => expect(() => plainValue(name, typed)).toThrow(cause));

  test('a number that is spelt with a unit reads back as itself', () => {
    expect([typedValue('retention.ms', '604800000'), typedValue('segment.bytes', '1073741824')]).toEqual([
      '7d',
      '1GiB',
    ]);
    const names = fc.constantFrom('retention.ms', 'retention.bytes');
    const factors = fc.constantFrom(1n, 1000n, 1024n, 3_600_000n, 1n << 30n, 10n ** 12n);
    fc.assert(
      fc.property(names, fc.bigInt(-2n, 9_000_000n), factors, (name, count, factor) => {
        expect(plainValue(name, typedValue(name, `${count * factor}`))).toBe(`${count * factor}`);
      }),
    );
  });

  test("a broker's file, variables, overrides and a program's configs all give plain numbers", () => {
    const { settings } = loadConfigs({
      file: { path: 's.properties', bytes: Buffer.from('log.retention.hours = 30d\r\n') },
      env: { KAFKA_LOG_RETENTION_BYTES: '10GiB' },
      overrides: ['log.roll.ms=1h'],
      config: { 'log.segment.bytes': '2MiB' },
    });
    expect(Object.fromEntries(settings)).toMatchObject({
      'log.retention.hours': '720',
      'log.retention.bytes': '10737418240',
      'log.roll.ms': '3600000',
      'log.segment.bytes': '2097152',
    });
    expect(() => loadConfigs({ env: {}, overrides: ['log.retention.hours=90m'] })).toThrow(
      /^--override: .*whole hours/,
    );
    expect(configTexts('config', { 'retention.ms': '1s' })).toEqual({ 'retention.ms': '1000' });
    expect(new Properties([['request.timeout.ms', '2s']]).whole('request.timeout.ms', 0)).toBe(2000);
  });
});

test.each([
  ['retention.hours', '24', '. Did you mean retention.ms=24h?'],
  ['log.retention.hours', '24', '. Did you mean retention.ms=24h?'],
  ['retention.tme', '24', '. Did you mean retention.ms, in milliseconds or like 7d?'],
  ['retention.gb', '5', '. Did you mean retention.bytes=5GB?'],
  ['retentionMs', '5', '. Did you mean retention.ms?'],
  ['cleanup.polcy', 'compact', '. Did you mean cleanup.policy?'],
  ['message.max.bytes', '5', '. Did you mean max.message.bytes?'],
  ['klamm.write.caching', 'true', '. Only Klamm has that config.'],
  ['colour', 'red', ''],
])('the rejection of %s=%s ends in "%s"', (name, value, hint) => {
  const message = `Unknown topic config name: ${name}`;
  expect(withNearestName(message, [[name, value]])).toBe(message + hint);
});
