// This file imports nothing, so that a site with no bundler can serve it as it is.

const TICKET = "data-upperhand-ticket";
const POSITION = "data-upperhand-position";
const RETRY_AFTER_MS = [250, 1000, 4000];
const CALL_MS = 10_000;

/** @typedef {string | null | undefined} Ticket A decision that has none is not reported. */

/** Reports impressions and clicks from a web page. It needs a decision's ticket, and no token. */
export class Tracker {
  #url;

  /** @param {string} url Where the page reaches the service, without `/v1/track`. */
  constructor(url) {
    this.#url = `${url.replace(/\/+$/, "")}/v1/track`;
  }

  /**
   * Resolves to whether the service took it, and never rejects. `positions` count from 1.
   * @param {Ticket} ticket
   * @param {{positions?: number[]}} [options]
   */
  impression(ticket, { positions } = {}) {
    return this.#send(ticket, "impression", positions ?? [undefined]);
  }

  /**
   * The call goes on if the click leaves the page. A click on a slate needs its `position`.
   * @param {Ticket} ticket
   * @param {{position?: number}} [options]
   */
  click(ticket, { position } = {}) {
    return this.#send(ticket, "click", [position]);
  }

  /**
   * Reports each element under `root` that has `data-upperhand-ticket`, now or later, when it
   * comes into view and when it is clicked. A slate's elements also have `data-upperhand-position`.
   * @param {Document | Element | ShadowRoot} [root]
   * @returns {() => void} Stops watching.
   */
  watch(root = document) {
    const report = (/** @type {"impression" | "click"} */ event, /** @type {Element} */ element) => {
      const position = Number(element.getAttribute(POSITION) ?? NaN);
      this.#send(element.getAttribute(TICKET), event, [isNaN(position) ? undefined : position]);
    };
    const inView = new IntersectionObserver((entries) => {
      for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
        inView.unobserve(target);
        report("impression", target);
      }
    });
    const observe = (/** @type {any} */ node) => {
      if (node.hasAttribute?.(TICKET)) inView.observe(node);
      node.querySelectorAll?.(`[${TICKET}]`).forEach(inView.observe, inView);
    };
    const changes = new MutationObserver((mutations) => {
      for (const { type, target, addedNodes } of mutations) {
        (type === "attributes" ? [target] : addedNodes).forEach(observe);
      }
    });
    const onClick = (/** @type {any} */ event) => {
      const element = event.target.closest?.(`[${TICKET}]`);
      // The middle button opens a link in a new tab. The right one only opens a menu.
      if (element && event.button <= 1) report("click", element);
    };

    const listening = new AbortController();
    observe(root);
    changes.observe(root, { subtree: true, childList: true, attributeFilter: [TICKET, POSITION] });
    for (const type of ["click", "auxclick"]) {
      root.addEventListener(type, onClick, { capture: true, signal: listening.signal });
    }
    return () => {
      inView.disconnect();
      changes.disconnect();
      listening.abort();
    };
  }

  /**
   * The service counts each event once, so it is safe to try again.
   * @param {Ticket} ticket
   * @param {"impression" | "click"} event
   * @param {(number | undefined)[]} positions
   * @returns {Promise<boolean>}
   */
  async #send(ticket, event, positions) {
    if (!ticket) return false;
    // As plain text, the call needs no preflight.
    const body = JSON.stringify(positions.map((position) => ({ ticket, event, position })));
    for (const pause of [0, ...RETRY_AFTER_MS]) {
      if (pause) await new Promise((resolve) => setTimeout(resolve, pause));
      try {
        const signal = AbortSignal.timeout(CALL_MS);
        const call = { method: "POST", body, signal, keepalive: true };
        const response = await fetch(this.#url, { ...call, credentials: "omit" });
        const answer = await response.text();
        if (response.ok) return true;
        if (response.status < 500 && response.status !== 429) {
          console.warn(`Upperhand: the ${event} was refused: ${answer}`);
          return false;
        }
      } catch {
        // A refused origin looks the same to a page as a network that is away.
      }
    }
    console.warn(`Upperhand: cannot reach ${this.#url}. Does http.origins list this page's origin?`);
    return false;
  }
}
