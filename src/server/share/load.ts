import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { BrokerContext } from '../context.ts';
import type { ShareService } from './service.ts';

const services = new WeakMap<BrokerContext, Promise<ShareService>>();

/** Loads the code and the state of share groups on first use, so that a broker without any pays nothing for them. */
export function loadShares(broker: BrokerContext): Promise<ShareService> {
  const service =
    services.get(broker) ?? import('./service.ts').then(({ createShareService }) => createShareService(broker));
  services.set(broker, service);
  return service;
}

/** This is undefined if nothing has needed share groups since the start. */
export function loadedShares(broker: BrokerContext): Promise<ShareService> | undefined {
  return services.get(broker);
}

export async function closeShares(broker: BrokerContext): Promise<void> {
  const service = services.get(broker);
  const closed = Promise.reject(new ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE, 'The broker is stopping.'));
  closed.catch(() => {});
  services.set(broker, closed);
  await (await service)?.close();
}
