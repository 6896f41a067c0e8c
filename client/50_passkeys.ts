export interface Passkey {
  credential_id: string;
  device_name: string;
  created_at: string;
  last_used_at: string | null;
}

/** What authorizes a new passkey. `stepUp` first prompts for a passkey that the user already has. */
export type PasskeyProof = PasswordLogin | { enrollmentToken: string } | { stepUp: true };

/** The parts of WebAuthn in use, declared here so that this file compiles without the DOM's types. */
interface WebAuthnGlobals {
  PublicKeyCredential?: Partial<
    Record<'parseCreationOptionsFromJSON' | 'parseRequestOptionsFromJSON', (json: unknown) => unknown>
  >;
  navigator: {
    credentials: Record<'create' | 'get', (options: { publicKey: unknown }) => Promise<{ toJSON(): unknown }>>;
  };
}

async function postToPasskeyRoute(transport: Transport, route: string, body: object, headers = {}): Promise<unknown> {
  const init = { method: 'POST', body: JSON.stringify(body) };
  return readReply(await transport.send(`passkey/${route}`, init, { 'content-type': 'application/json', ...headers }));
}

/** Fetches a challenge and prompts the user. Resolves with the body of the ceremony's second request. */
async function promptForPasskey(
  transport: Transport,
  ceremony: 'register' | 'login',
  body = {},
  headers = {},
): Promise<object> {
  const { PublicKeyCredential, navigator } = globalThis as unknown as WebAuthnGlobals;
  if (!PublicKeyCredential?.parseCreationOptionsFromJSON || !PublicKeyCredential.parseRequestOptionsFromJSON) {
    throw new TypeError(
      'Passkeys need a secure context, and a browser with PublicKeyCredential.parseRequestOptionsFromJSON',
    );
  }
  const reply = await postToPasskeyRoute(transport, `${ceremony}/options`, body, headers);
  const { challenge_id, publicKey } = reply as { challenge_id: string; publicKey: unknown };
  const credential = await (ceremony === 'register'
    ? navigator.credentials.create({ publicKey: PublicKeyCredential.parseCreationOptionsFromJSON(publicKey) })
    : navigator.credentials.get({ publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(publicKey) }));
  return { challenge_id, credential: credential.toJSON() };
}

function makeProofHeaders(proof: PasskeyProof): object {
  if ('stepUp' in proof) return {};
  if ('enrollmentToken' in proof) return { authorization: `Enrollment ${proof.enrollmentToken}` };
  return { authorization: makeBasicAuthorization(proof.username, proof.password) };
}

/** A prompt that the user dismisses rejects with the browser's NotAllowedError. */
class PasskeyMethods extends ClientBase {
  async registerPasskey(
    proof: PasskeyProof,
    options: { deviceName?: string | undefined } = {},
  ): Promise<Pick<Passkey, 'credential_id' | 'device_name'>> {
    const headers = makeProofHeaders(proof);
    const stepUp = 'stepUp' in proof ? { step_up: await promptForPasskey(this.transport, 'login') } : {};
    const ceremonyBody = await promptForPasskey(this.transport, 'register', stepUp, headers);
    const body = { ...ceremonyBody, device_name: options.deviceName };
    return (await postToPasskeyRoute(this.transport, 'register', body, headers)) as Passkey;
  }

  /** Starts a session, like `signIn`. */
  async signInWithPasskey(): Promise<Session> {
    const ceremonyBody = await promptForPasskey(this.transport, 'login');
    return (await postToPasskeyRoute(this.transport, 'login', { ...ceremonyBody, session: true })) as Session;
  }

  async listPasskeys(): Promise<Passkey[]> {
    const reply = await readReply(await this.transport.send('passkey/credentials', {}));
    return (reply as { credentials: Passkey[] }).credentials;
  }

  async deletePasskey(credentialId: string): Promise<void> {
    const route = `passkey/credentials/${encodeURIComponent(credentialId)}`;
    await readReply(await this.transport.send(route, { method: 'DELETE' }));
  }
}

export interface Client extends PasskeyMethods {}
addClientMethods(PasskeyMethods);
