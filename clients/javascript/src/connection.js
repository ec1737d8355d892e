import { Refused, Unavailable } from "./errors.js";

/** @import { Message } from "./messages.js" */

const PASSING_STATUSES = [408, 429];
const BEFORE_SENDING = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"];
/** @type {Record<string, string>} */
const ANSWER_FIELDS = { select: "arm", rank: "arms" };

/** Calls to the service over HTTP. */
export class Connection {
  #routes;
  #headers = new Headers({ "Content-Type": "application/json" });

  /**
   * @param {string} url
   * @param {string} [token]
   */
  constructor(url, token) {
    // `fetch` would quote a password or a token in its own errors.
    if (!/^https?:\/\/[^/@]+(\/|$)/.test(url) || !URL.canParse(url)) {
      throw new TypeError("the URL must look like http://127.0.0.1:6066, and hold no password");
    }
    if (/[^ -~]/.test(token?.trim() ?? "")) {
      throw new TypeError("the token must be one line of ASCII");
    }
    this.#routes = `${url.replace(/\/+$/, "")}/v1/`;
    if (token) this.#headers.set("Authorization", `Bearer ${token.trim()}`);
  }

  /**
   * Throws `Refused`, or `Unavailable` after `ms` at the latest. A further try is made only when
   * a connection breaks, as one that has been idle may.
   * @param {string} route
   * @param {string} body
   * @param {number} ms
   * @returns {Promise<Message>}
   */
  async post(route, body, ms, tries = 1) {
    const signal = AbortSignal.timeout(Math.ceil(ms));
    /** @type {RequestInit} */
    const call = { method: "POST", headers: this.#headers, body, signal, redirect: "manual" };
    let response, text;
    while (text === undefined || !response) {
      try {
        response = await fetch(this.#routes + route, call);
        text = await response.text();
      } catch (/** @type {any} */ error) {
        if (signal.aborted) throw new Unavailable(`the service did not answer within ${ms} ms`);
        if (--tries > 0) continue;
        const { code, message } = error.cause ?? error;
        const reason = `the connection failed: ${message || code}`;
        throw new Unavailable(reason, !BEFORE_SENDING.includes(code));
      }
    }
    return answerOf(route, response.status, text);
  }
}

/**
 * @param {string} route
 * @param {number} status
 * @param {string} text
 */
function answerOf(route, status, text) {
  const answer = parse(text);
  const reason = String(answer.error ?? `the answer's status is ${status}`);
  if (status >= 500 || PASSING_STATUSES.includes(status)) {
    throw new Unavailable(reason, !reason.endsWith("nothing was sent"));
  }
  if (status >= 300) throw new Refused(reason, status);
  if (!((ANSWER_FIELDS[route] ?? "accepted") in answer)) {
    throw new Refused("the answer is not Upperhand's; check the URL", status);
  }
  return answer;
}

/**
 * @param {string} text
 * @returns {Message}
 */
function parse(text) {
  try {
    return Object(JSON.parse(text));
  } catch {
    return {};
  }
}
