// SaslAuthenticate, versions 0 to 2.

import { OUT_OF_TURN } from '../../network/authenticator.ts';
import { SaslAuthenticate } from '../../protocol/messages/sasl-authenticate.ts';
import { serve } from '../api-handler.ts';

export const saslAuthenticate = serve(
  SaslAuthenticate,
  ({ authBytes }, { authenticator }) => authenticator?.authenticate(authBytes) ?? OUT_OF_TURN,
);
