import { expect, test } from 'vitest';
import {
  formatBytes,
  formatDuration,
  formatTime,
  parseDuration,
  parseSize,
  parseTime,
} from '../../src/config/units.ts';

test('reads durations', () => {
  expect(['7d', '1h30m', '1h 30m', '1.5s', '250ms', '250', '2w', '0'].map(parseDuration)).toEqual([
    604_800_000, 5_400_000, 5_400_000, 1500, 250, 250, 1_209_600_000, 0,
  ]);
  for (const text of ['', 'd', '7x', '7d!', '-1d', '1h30', '1M', '9'.repeat(20)]) {
    expect(() => parseDuration(text)).toThrow('is not a duration');
  }
});

test('reads sizes, in thousands only where the unit says so', () => {
  expect(['256MiB', '1GB', '1g', '1.5 kib', '4096', '7B'].map(parseSize)).toEqual([
    2 ** 28,
    1e9,
    2 ** 30,
    1536,
    4096,
    7,
  ]);
  for (const text of ['', 'MiB', '1iB', '-1', '1e3', '99PiB']) expect(() => parseSize(text)).toThrow('is not a size');
});

test('reads times as UTC unless they name a zone', () => {
  const texts = ['1970-01-02', '1970-01-01T01:00', '1970-01-01 02:00:00+01:00', '5', '1s ago'];
  expect(texts.map((text) => parseTime(text, 9000))).toEqual([86_400_000, 3_600_000, 3_600_000, 5, 8000]);
  for (const text of ['', 'today', '2026-02-30', '2026-01-01T25:00'])
    expect(() => parseTime(text, 0)).toThrow('is not a time');
});

test('spells amounts', () => {
  expect([0, 999, 1024, 1.5 * 2 ** 30, 2 ** 28, Infinity].map(formatBytes)).toEqual([
    '0 B',
    '999 B',
    '1.00 KiB',
    '1.50 GiB',
    '256 MiB',
    'unlimited',
  ]);
  expect([5, 61_000, 604_799_000, 86_400_000].map(formatDuration)).toEqual(['5ms', '1m 1s', '6d 23h', '1d']);
  expect([1500, Infinity].map(formatTime)).toEqual(['1970-01-01T00:00:01Z', 'never']);
});
