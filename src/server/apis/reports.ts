import { AskBroker } from '../../protocol/own-messages.ts';
import { serve } from '../context.ts';

/** Another broker sends this, for a report on the whole cluster. The work ends when it hangs up. */
export const askBroker = serve(AskBroker, (request, { connection }, broker) => {
  const hungUp = new AbortController();
  const withdraw = connection?.whenClosed(() => hungUp.abort());
  return broker.answer({ ...request, letter: Buffer.from(request.letter) }, hungUp.signal).finally(withdraw);
});
