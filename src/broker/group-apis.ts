import type { ApiHandler } from './api-handler.ts';

export const GROUP_HANDLERS: readonly ApiHandler[] = [];
