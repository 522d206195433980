// SaslHandshake, versions 0 and 1.
import { ErrorCode } from '../../protocol/error-codes.ts';
import { SaslHandshake } from '../../protocol/messages/sasl-handshake.ts';
import { serve } from '../api-handler.ts';

export const saslHandshake = serve(
  SaslHandshake,
  ({ mechanism }, { authenticator, version }) =>
    authenticator?.handshake(mechanism, version) ?? { errorCode: ErrorCode.ILLEGAL_SASL_STATE },
);
