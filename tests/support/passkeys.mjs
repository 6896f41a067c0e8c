// WebAuthn authenticators for tests: one in software, whose answers a test can alter, and Chromium's virtual one.
import assert from 'node:assert/strict';
import { constants, createHash, generateKeyPairSync, randomBytes, sign } from 'node:crypto';

const PASSKEY_ORIGIN = 'https://app.example.com';
export const PASSKEY_SETTINGS = { WEBAUTHN_RP_ID: 'example.com', WEBAUTHN_RP_ORIGINS: PASSKEY_ORIGIN };
export const FLAGS = {
  present: 0x01,
  verified: 0x04,
  backupEligible: 0x08,
  backedUp: 0x10,
  attested: 0x40,
  extensions: 0x80,
};

const sha256 = (data) => createHash('sha256').update(data).digest();
const toBase64url = (bytes) => Buffer.from(bytes).toString('base64url');

function encodeUnsigned(value, byteCount) {
  const bytes = Buffer.alloc(byteCount);
  bytes.writeUIntBE(value, 0, byteCount);
  return bytes;
}

function encodeCborHeader(majorType, argument) {
  if (argument < 24) return Buffer.of((majorType << 5) | argument);
  const byteCount = argument < 256 ? 1 : 2;
  return Buffer.concat([Buffer.of((majorType << 5) | (23 + byteCount)), encodeUnsigned(argument, byteCount)]);
}

/** Encodes integers, strings, Buffers and Maps. */
export function encodeCbor(value) {
  if (typeof value === 'number') return value < 0 ? encodeCborHeader(1, -1 - value) : encodeCborHeader(0, value);
  if (value instanceof Map)
    return Buffer.concat([encodeCborHeader(5, value.size), ...[...value].flat().map(encodeCbor)]);
  const bytes = Buffer.from(value);
  return Buffer.concat([encodeCborHeader(typeof value === 'string' ? 3 : 2, bytes.length), bytes]);
}

const rsaKeyPairs = new Map();
function getRsaKeyPair(modulusLength) {
  if (!rsaKeyPairs.has(modulusLength)) rsaKeyPairs.set(modulusLength, generateKeyPairSync('rsa', { modulusLength }));
  return rsaKeyPairs.get(modulusLength);
}

const CURVE_IDS = { 'P-256': 1, 'P-384': 2, 'P-521': 3, Ed25519: 6 };
export const COSE_ALGORITHMS = {
  ES256: -7,
  ES384: -35,
  ES512: -36,
  EdDSA: -8,
  RS256: -257,
  RS384: -258,
  RS512: -259,
  PS256: -37,
  PS384: -38,
  PS512: -39,
};

function generateKeyPair(algorithm, modulusLength) {
  if (algorithm === 'EdDSA') return generateKeyPairSync('ed25519');
  if (!algorithm.startsWith('ES')) return getRsaKeyPair(modulusLength);
  return generateKeyPairSync('ec', { namedCurve: algorithm === 'ES512' ? 'P-521' : `P-${algorithm.slice(2)}` });
}

/** One passkey. Each ceremony takes `changes`, which override what an authenticator and a browser would report. */
export class SoftwarePasskey {
  constructor({ algorithm = 'ES256', modulusLength = 2048, isSynced = false } = {}) {
    Object.assign(
      this,
      { algorithm, isSynced, id: randomBytes(32), signCount: 0 },
      generateKeyPair(algorithm, modulusLength),
    );
  }

  encodePublicKey() {
    const { kty, crv, x, y, n, e } = this.publicKey.export({ format: 'jwk' });
    const [keyType, ...parameters] = { OKP: [1, CURVE_IDS[crv], x], EC: [2, CURVE_IDS[crv], x, y], RSA: [3, n, e] }[
      kty
    ];
    const entries = parameters.map((value, index) => [
      -1 - index,
      typeof value === 'string' ? Buffer.from(value, 'base64url') : value,
    ]);
    return encodeCbor(new Map([[1, keyType], [3, COSE_ALGORITHMS[this.algorithm]], ...entries]));
  }

  #makeAuthenticatorData(
    rpId,
    {
      flags = FLAGS.present | FLAGS.verified | (this.isSynced ? FLAGS.backupEligible | FLAGS.backedUp : 0),
      signCount,
      extensions,
    },
    attestedData,
  ) {
    if (!this.isSynced) this.signCount += 1;
    const allFlags = flags | (attestedData ? FLAGS.attested : 0) | (extensions ? FLAGS.extensions : 0);
    const parts = [
      sha256(rpId),
      Buffer.of(allFlags),
      encodeUnsigned(signCount ?? this.signCount, 4),
      attestedData,
      extensions && encodeCbor(extensions),
    ];
    return Buffer.concat(parts.filter(Boolean));
  }

  #makeCredential(response) {
    const encoded = Object.entries(response).map(([name, bytes]) => [name, toBase64url(bytes)]);
    return {
      id: toBase64url(this.id),
      rawId: toBase64url(this.id),
      type: 'public-key',
      response: Object.fromEntries(encoded),
    };
  }

  /** Answers `passkey/register/options`, and returns the body for `passkey/register`. */
  create({ challenge_id, publicKey: { challenge, rp, user } }, changes = {}) {
    this.userHandle = Buffer.from(user.id, 'base64url');
    const attestedData = Buffer.concat([
      Buffer.alloc(16),
      encodeUnsigned(this.id.length, 2),
      this.id,
      changes.publicKey ?? this.encodePublicKey(),
    ]);
    const authData = this.#makeAuthenticatorData(changes.rpId ?? rp.id, changes, attestedData);
    const credential = this.#makeCredential({
      clientDataJSON: JSON.stringify({
        type: 'webauthn.create',
        challenge,
        origin: PASSKEY_ORIGIN,
        ...changes.clientData,
      }),
      attestationObject:
        changes.attestationObject ??
        encodeCbor(
          new Map([
            ['fmt', 'none'],
            ['attStmt', new Map()],
            ['authData', authData],
          ]),
        ),
    });
    return { challenge_id, credential };
  }

  /** Answers `passkey/login/options`, and returns the body for `passkey/login`. */
  get({ challenge_id, publicKey: { challenge, rpId } }, changes = {}) {
    const clientDataJSON = JSON.stringify({
      type: 'webauthn.get',
      challenge,
      origin: PASSKEY_ORIGIN,
      ...changes.clientData,
    });
    const authenticatorData = this.#makeAuthenticatorData(changes.rpId ?? rpId, changes);
    const pssOptions = this.algorithm.startsWith('PS') && {
      padding: constants.RSA_PKCS1_PSS_PADDING,
      saltLength: constants.RSA_PSS_SALTLEN_DIGEST,
    };
    const digest = this.algorithm === 'EdDSA' ? null : `sha${this.algorithm.slice(2)}`;
    const key = { key: changes.privateKey ?? this.privateKey, ...pssOptions };
    const signature = sign(digest, Buffer.concat([authenticatorData, sha256(clientDataJSON)]), key);
    const userHandle = changes.userHandle ?? this.userHandle;
    return {
      challenge_id,
      credential: this.#makeCredential({ clientDataJSON, authenticatorData, signature, userHandle }),
    };
  }
}

export const postPasskey = (app, route, body, options) =>
  app.request(`passkey/${route}`, { method: 'POST', body, ...options });

/** `ceremony` is 'register' or 'login'. */
export async function getPasskeyOptions(app, ceremony, { body, ...options } = {}) {
  const response = await postPasskey(app, `${ceremony}/options`, body, options);
  assert.equal(response.status, 200, response.text);
  return response.json;
}

export async function registerPasskey(app, auth, passkey = new SoftwarePasskey()) {
  const body = passkey.create(await getPasskeyOptions(app, 'register', { auth }));
  const response = await postPasskey(app, 'register', body, { auth });
  assert.equal(response.status, 201, response.text);
  return passkey;
}

/** Resolves with the response of `passkey/login`. */
export const logInWithPasskey = async (app, passkey, changes) =>
  postPasskey(app, 'login', passkey.get(await getPasskeyOptions(app, 'login'), changes));

/** Gives a Playwright page an authenticator that approves every prompt. `remove()` detaches it. */
export async function addVirtualAuthenticator(page, transport = 'internal') {
  const devTools = await page.context().newCDPSession(page);
  await devTools.send('WebAuthn.enable');
  const { authenticatorId } = await devTools.send('WebAuthn.addVirtualAuthenticator', {
    options: { protocol: 'ctap2', transport, hasResidentKey: true, hasUserVerification: true, isUserVerified: true },
  });
  return { remove: () => devTools.send('WebAuthn.removeVirtualAuthenticator', { authenticatorId }) };
}
