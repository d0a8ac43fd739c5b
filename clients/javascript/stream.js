// A process of `vaultsudo check --stream`. It judges one call at a time.

import { spawn } from "node:child_process";

/** @typedef {import("node:net").Socket} Pipe */

export class Stream {
  #child;
  #heard = "";
  /** @type {((line: string) => void) | undefined} */
  #waiter;
  isAlive = true;

  /**
   * @param {string} program
   * @param {string[]} words
   */
  constructor(program, words) {
    this.#child = spawn(program, words, { stdio: ["pipe", "pipe", "inherit"] });
    this.#child.on("error", () => this.close()).on("close", () => this.close());
    // With no descriptor left there are no pipes, and an error follows.
    this.#child.stdin?.on("error", () => this.close());
    this.#child.stdout?.setEncoding("utf8").on("data", (text) => {
      this.#heard += text;
      if (this.#heard.endsWith("\n")) this.#answer(this.#heard);
    });
  }

  /**
   * @param {string} line
   * @returns {Promise<string>} Empty if the process has ended.
   */
  exchange(line) {
    return new Promise((resolve) => {
      this.#waiter = resolve;
      this.#keepAwake("ref");
      this.#child.stdin?.write(line);
    });
  }

  /** Cancels any request. */
  close() {
    this.isAlive = false;
    if (this.#child.pid) this.#child.kill("SIGKILL");
    this.#answer("");
  }

  /** @param {string} line */
  #answer(line) {
    this.#waiter?.(line);
    this.#waiter = undefined;
    this.#heard = "";
    this.#keepAwake("unref");
  }

  /**
   * An idle process must not keep the program from ending.
   * @param {"ref" | "unref"} how
   */
  #keepAwake(how) {
    this.#child[how]();
    for (const pipe of [this.#child.stdin, this.#child.stdout]) {
      /** @type {Pipe | undefined} */ (pipe)?.[how]();
    }
  }
}
