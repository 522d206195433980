import { brokerValue } from './precedence.ts';
import type { ConfigLayers } from './resolve.ts';

/** A restore sets it for the whole cluster, since the configs that it brings back may keep less than those it lost. */
export const DELETION_HOLD = 'klamm.deletion.hold';

export function isDeletionHeld(layers: ConfigLayers): boolean {
  return brokerValue(DELETION_HOLD, layers) === true;
}
