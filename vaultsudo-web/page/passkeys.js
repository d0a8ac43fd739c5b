// WebAuthn. The daemon makes each challenge and checks each assertion.

import { post, setToken, url } from "./api.js";

/**
 * @typedef {object} Challenge
 * @property {{ approver?: string }} terms
 * @property {string} challenge In hexadecimal.
 * @property {string[]} credentials
 */

/** By their numbers in COSE, the most wanted first. */
const ALGORITHMS = new Map([[-7, "ES256"], [-8, "EdDSA"], [-257, "RS256"]]);
const TIMEOUT_MS = 120_000;
/** @type {Record<string, string | undefined>} */
const FAULTS = {
  NotAllowedError: "No passkey answered: it was cancelled, took too long, or none here counts. Try again.",
  InvalidStateError: "This authenticator already holds another approver's passkey. Use one of your own.",
  SecurityError: "Passkeys work only at `localhost`, or at the HTTPS origin in web.toml.",
};

/** @param {ArrayBuffer} bytes */
const encode = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

/** @param {string} text */
const decode = (text) => Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (it) => it.charCodeAt(0));

/** @param {string} digits */
const unhex = (digits) => Uint8Array.from(digits.match(/../g) ?? [], (pair) => parseInt(pair, 16));

/**
 * @param {string[]} ids
 * @returns {PublicKeyCredentialDescriptor[]}
 */
const described = (ids) => ids.map((id) => ({ type: "public-key", id: decode(id) }));

/** @param {(container: CredentialsContainer) => Promise<Credential | null>} ceremony */
async function perform(ceremony) {
  if (!("PublicKeyCredential" in globalThis)) throw new Error("This browser has no passkeys. Use another.");
  try {
    return /** @type {PublicKeyCredential} */ (await ceremony(navigator.credentials));
  } catch (error) {
    const known = error instanceof DOMException && FAULTS[error.name];
    throw known ? new Error(known, { cause: error }) : error;
  }
}

/** @param {Challenge} challenge */
export async function assert({ terms, challenge, credentials }) {
  const { id, response } = await perform((container) => container.get({ publicKey: {
    challenge: unhex(challenge),
    allowCredentials: described(credentials),
    userVerification: "required",
    timeout: TIMEOUT_MS,
  } }));
  const { clientDataJSON, authenticatorData, signature } = /** @type {AuthenticatorAssertionResponse} */ (response);
  return {
    terms,
    credential: id,
    client_data: encode(clientDataJSON),
    authenticator_data: encode(authenticatorData),
    signature: encode(signature),
  };
}

/**
 * @param {string} code
 * @returns {Promise<Challenge>}
 */
export const invitation = (code) => post("/enrol/challenge", { code });

/**
 * Makes a passkey, which then signs to show that it is the one whose key is sent.
 * @param {string} code
 * @returns {Promise<{ factor: string, fingerprint: string }>}
 */
export async function enrol(code) {
  const wanted = await invitation(code);
  const name = wanted.terms.approver ?? "";
  const { id, response } = await perform((container) => container.create({ publicKey: {
    rp: { name: "VaultSudo" },
    user: { id: new TextEncoder().encode(name), name, displayName: name },
    challenge: unhex(wanted.challenge),
    pubKeyCredParams: [...ALGORITHMS.keys()].map((alg) => ({ type: "public-key", alg })),
    excludeCredentials: described(wanted.credentials),
    authenticatorSelection: { residentKey: "required", userVerification: "required" },
    timeout: TIMEOUT_MS,
  } }));
  const made = /** @type {AuthenticatorAttestationResponse} */ (response);
  const spki = made.getPublicKey();
  if (!spki) throw new Error("This browser does not give the passkey's public key. Use another.");
  const key = { algorithm: ALGORITHMS.get(made.getPublicKeyAlgorithm()), spki: encode(spki) };
  return post("/enrol", { code, key, assertion: await assert({ ...wanted, credentials: [id] }) });
}

export async function signInByPasskey() {
  const assertion = await assert(await post("/login/challenge"));
  setToken((await post("/login/passkey", { assertion })).token);
}

/**
 * @param {string} id
 * @param {string} hash That which the page shows.
 * @param {unknown} reach
 * @returns {Promise<{ approved: boolean }>}
 */
export async function sign(id, hash, reach) {
  const assertion = await assert(await post(url`/requests/${id}/challenge`, { hash, reach }));
  return post(url`/requests/${id}/sign`, { assertion });
}
