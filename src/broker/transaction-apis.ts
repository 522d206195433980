import type { ApiHandler } from './api-handler.ts';

export const TRANSACTION_HANDLERS: readonly ApiHandler[] = [];
