// Runs a function only if VaultSudo allows the call. docs/mcp.md is the manual.

import { spawnSync } from "node:child_process";

import { Stream } from "./stream.js";

const IDLE = 4;

/** The function did not run. The message is meant for the model. */
export class RefusedError extends Error {
  /** @param {string} message */
  constructor(message, verdict = "deny", rule = "unavailable") {
    super(message);
    this.name = "RefusedError";
    this.verdict = verdict;
    this.rule = rule;
  }
}

export class Client {
  #program;
  #words = ["check", "--stream"];
  /** @type {Stream[]} */
  #idle = [];

  /**
   * @param {{scope?: string, timeout?: number, program?: string}} [options]
   *   `timeout` is how many milliseconds a call waits for a person.
   */
  constructor({ scope, timeout, program = "vaultsudo" } = {}) {
    this.#program = program;
    if (scope !== undefined) this.#words.push(`--scope=${scope}`);
    if (timeout !== undefined) this.#words.push(`--timeout=${Math.round(timeout)}ms`);
  }

  /**
   * The result rejects with a `RefusedError` unless the call is allowed. `signal` cancels a hold.
   * @template {object} A
   * @template R
   * @param {string} tool
   * @param {(args: A) => R} run Gets a copy of the arguments, as they were judged, and nothing else.
   * @returns {(args: A, options?: {signal?: AbortSignal}) => Promise<Awaited<R>>}
   */
  guard(tool, run) {
    /** @returns {Promise<Awaited<R>>} */
    return async (args, options) => {
      const line = describe(tool, args);
      const answer = await this.#exchange(line, options?.signal);
      options?.signal?.throwIfAborted();
      heed(answer, this.#program);
      try {
        return await run(JSON.parse(line).arguments);
      } catch (error) {
        await this.#exchange(failure(tool));
        throw error;
      }
    };
  }

  /**
   * The same for code that cannot wait. Each call starts a process, and a hold blocks the thread.
   * @template {object} A
   * @template R
   * @param {string} tool
   * @param {(args: A) => R} run
   * @returns {(args: A) => R}
   */
  guardSync(tool, run) {
    /** @param {string} input */
    const exchange = (input) =>
      spawnSync(this.#program, this.#words, { input, stdio: ["pipe", "pipe", "inherit"] }).stdout;
    return (args) => {
      const line = describe(tool, args);
      heed(String(exchange(line) ?? ""), this.#program);
      try {
        return run(JSON.parse(line).arguments);
      } catch (error) {
        exchange(failure(tool));
        throw error;
      }
    };
  }

  /**
   * A held call keeps its process, and the next call starts another.
   * @param {string} line
   * @param {AbortSignal} [signal]
   */
  async #exchange(line, signal) {
    signal?.throwIfAborted();
    this.#idle = this.#idle.filter((stream) => stream.isAlive);
    const stream = this.#idle.pop() ?? new Stream(this.#program, this.#words);
    const cancel = () => stream.close();
    signal?.addEventListener("abort", cancel);
    const answer = await stream.exchange(line);
    signal?.removeEventListener("abort", cancel);
    if (this.#idle.length < IDLE) this.#idle.push(stream);
    else stream.close();
    return answer;
  }
}

/**
 * @param {string} tool
 * @param {object} [args]
 */
function describe(tool, args = {}) {
  try {
    return JSON.stringify({ tool, arguments: args }, plain) + "\n";
  } catch (error) {
    throw new RefusedError(`cannot judge a call of ${tool}: ${error}`, "deny", "bad-input");
  }
}

/**
 * Refuses what JSON would turn into something else, such as a `Date`, a `Map` or `NaN`.
 * @this {Record<string, unknown>}
 * @param {string} key
 * @param {unknown} value
 */
function plain(key, value) {
  const isData =
    typeof value === "object"
      ? !value || Array.isArray(value) || Object.prototype.toString.call(value) === "[object Object]"
      : ["string", "boolean"].includes(typeof value) || Number.isFinite(value);
  const isAbsent = value === undefined && !Array.isArray(this);
  if ((isData || isAbsent) && Object.is(value, this[key])) return value;
  throw new TypeError(`the value of "${key}" is not plain JSON`);
}

/** @param {string} tool */
function failure(tool) {
  return JSON.stringify({ tool, failed: true }) + "\n";
}

/**
 * @param {string} line
 * @param {string} program
 */
function heed(line, program) {
  /** @type {{verdict?: string, rule?: string, message?: string} | null} */
  let answer;
  try {
    answer = JSON.parse(line);
  } catch {
    answer = null;
  }
  if (answer?.verdict !== "allow") {
    const message = answer?.message ?? `${program} gave no verdict; check that it is installed`;
    throw new RefusedError(message, answer?.verdict, answer?.rule);
  }
}

const shared = new Client();
/** @type {Client["guard"]} */
export const guard = (tool, run) => shared.guard(tool, run);
/** @type {Client["guardSync"]} */
export const guardSync = (tool, run) => shared.guardSync(tool, run);
