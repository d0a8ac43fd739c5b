// Calls to the server. The token is in this origin's storage, which no other port can read.

const TOKEN = "vaultsudo-token";

/** Tells of each change of the token, also in another tab. */
export const login = new EventTarget();
addEventListener("storage", ({ key }) => key === TOKEN && login.dispatchEvent(new Event("change")));

export class Refusal extends Error {
  /**
   * @param {string} cause
   * @param {number} status Zero if no answer came.
   */
  constructor(cause, status) {
    super(cause);
    this.status = status;
  }
}

export const hasToken = () => localStorage.getItem(TOKEN) !== null;

/** @param {string | null} token */
export function setToken(token) {
  if (token === null) localStorage.removeItem(TOKEN);
  else localStorage.setItem(TOKEN, token);
  login.dispatchEvent(new Event("change"));
}

/**
 * @param {string} path What follows `/api`.
 * @param {RequestInit} options
 */
export async function call(path, options) {
  const token = localStorage.getItem(TOKEN);
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const response = await fetch(`/api${path}`, { ...options, headers }).catch(() => {
    throw new Refusal("The server does not answer. Is `vaultsudo web` still running?", 0);
  });
  if (response.ok) return response;
  const isOurs = token !== null && token === localStorage.getItem(TOKEN) && !path.startsWith("/login");
  if (response.status === 401 && isOurs) setToken(null);
  const body = await response.json().catch(() => ({}));
  throw new Refusal(body.error ?? `The server answered ${response.status}.`, response.status);
}

/**
 * @param {string} path
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export const get = async (path, signal) => (await call(path, { signal })).json();

/**
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export const post = async (path, body = {}) =>
  (await call(path, { method: "POST", body: JSON.stringify(body) })).json();

/**
 * A tag for paths, in which each value stays one part.
 * @param {TemplateStringsArray} raw
 * @param {...(string | number | boolean)} values
 */
export const url = (raw, ...values) => String.raw({ raw }, ...values.map(encodeURIComponent));
