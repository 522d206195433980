import type { SettingRow } from './definition.ts';

// biome-ignore format: a table
export const TRANSACTION_SETTINGS = [] as const satisfies readonly SettingRow[];
