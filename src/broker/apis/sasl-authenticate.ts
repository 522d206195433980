// SaslAuthenticate, versions 0 to 2.
import { SaslAuthenticate } from '../../protocol/messages/sasl-authenticate.ts';
import { serve } from '../api-handler.ts';
import { OUT_OF_TURN } from '../login.ts';

export const saslAuthenticate = serve(
  SaslAuthenticate,
  ({ authBytes }, { login }) => login?.authenticate(authBytes) ?? OUT_OF_TURN,
);
