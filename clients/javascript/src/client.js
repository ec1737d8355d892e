import { Connection } from "./connection.js";
import { Unavailable, UpperhandError } from "./errors.js";
import { encode, fallbackOf, namesOf, queryOf, rewardOf, shown } from "./messages.js";
import { Outbox } from "./outbox.js";

/** @import { Context, Decision, DecisionReference, Message, Name, Ranking } from "./messages.js" */
/** @import { RankOptions, Report, RewardOptions, Selection, SelectOptions } from "./messages.js" */

/**
 * @typedef {object} ClientOptions
 * @property {string} [token] The service's `http.token`. Never put it in a web page.
 * @property {number} [deadlineMs] How long `select` and `rank` wait. Default: 500.
 * @property {number} [retryForMs] How long feedback is tried. Default: ten minutes.
 * @property {number} [maxWaiting] The most feedback to hold in memory. Default: 100,000.
 * @property {{warn(message: string): void}} [logger] Default: `console`.
 */

// With any other reason the service opens no decision, so feedback would only be unmatched.
const RECORDED = [null, undefined, "unavailable", "fallback"];
const QUIET_MS = 10_000;

/** The client for servers. Make one and share it. Its methods for feedback return at once. */
export class Client {
  #connection;
  #outbox;
  #deadlineMs;
  #logger;
  /** @type {Map<string, number>} */
  #quietUntil = new Map();

  /** @param {ClientOptions} [options] */
  constructor(url = "http://127.0.0.1:6066", options = {}) {
    const { deadlineMs = 500, retryForMs = 600_000, maxWaiting = 100_000 } = options;
    if (!(deadlineMs > 0 && retryForMs > 0 && maxWaiting > 0)) {
      throw new RangeError("deadlineMs, retryForMs and maxWaiting must be above 0");
    }
    const warn = this.#warn.bind(this);
    this.#connection = new Connection(url, options.token);
    this.#outbox = new Outbox(this.#connection, { retryForMs, maxWaiting, warn });
    this.#deadlineMs = deadlineMs;
    this.#logger = options.logger ?? console;
  }

  /** How many impressions and rewards the client has given up on. */
  get dropped() {
    return this.#outbox.dropped;
  }

  /**
   * Asks what to show. It throws an `UpperhandError` only if there is no fallback.
   * @param {string} experiment
   * @param {SelectOptions} [options]
   * @returns {Promise<Decision>}
   */
  async select(experiment, options = {}) {
    const id = String(options.id ?? this.freshId());
    const request = { ...queryOf(experiment, options), id, default: options.default };
    const own = namesOf(options.fallback ?? options.default).slice(0, options.count ?? undefined);
    let selection;
    try {
      selection = /** @type {Selection} */ (await this.ask("select", request, options.deadlineMs));
      if (selection.arm === null && selection.reason === "unavailable") {
        throw new Unavailable("the service cannot look up the user's arm just now");
      }
    } catch (error) {
      if (!(error instanceof UpperhandError && own.length)) throw error;
      this.#warn("showing a fallback", error);
      // The decision keeps the request's id, so that it replaces a selection that came late.
      const { user, context } = options;
      const fallback = fallbackOf(own, { experiment, id, user, context });
      this.report({ route: "fallbacks", message: fallback });
      const why = { reason: "fallback", error: error.message, fallback };
      return { ...decisionOf(experiment, id, own), ...why };
    }
    const { arm, reason = null, ticket = null } = selection;
    const slate = arm === null ? own : (selection.slate?.map((place) => place.arm) ?? [arm]);
    return { ...decisionOf(experiment, id, slate), reason, ticket, selection };
  }

  /**
   * Orders the arms by expected reward, and records nothing. Throws an `UpperhandError`.
   * @param {string} experiment
   * @param {RankOptions} [options]
   * @returns {Promise<Ranking>}
   */
  async rank(experiment, options = {}) {
    const answer = await this.ask("rank", queryOf(experiment, options), options.deadlineMs);
    const { arms, model = null, known_user: knownUser = false } = answer;
    return { arms, model, knownUser };
  }

  /**
   * Reports that the decision was shown. A slate's `positions` count from 1.
   * @param {DecisionReference} decision
   * @param {{positions?: number[]}} [options]
   */
  impression({ experiment, id, reason, fallback }, { positions } = {}) {
    if (fallback) {
      this.report(shown(fallback, positions));
    } else if (RECORDED.includes(reason)) {
      this.report({ route: "impressions", message: { experiment, id, positions } });
    }
  }

  /**
   * Reports what the decision earned.
   * @param {DecisionReference} decision
   * @param {RewardOptions} [options]
   */
  reward({ experiment, id, reason, fallback, slate = [] }, options = {}) {
    const reward = rewardOf({ experiment, id }, options);
    if (fallback) {
      // On its own, the reward would go to whatever the service selected too late.
      const position = options.position ?? slate.indexOf(String(options.arm)) + 1;
      this.report({ ...shown(fallback, position ? [position] : undefined), next: reward });
    } else if (RECORDED.includes(reason)) {
      this.report(reward);
    }
  }

  /**
   * Rewards the user's latest decision, in an experiment with `rewards_by = "user"`.
   * @param {string} experiment
   * @param {Name} user
   * @param {RewardOptions} [options]
   */
  rewardUser(experiment, user, options = {}) {
    this.report(rewardOf({ experiment, user }, options));
  }

  /**
   * Reports a rating that followed no decision.
   * @param {string} experiment
   * @param {Name} user
   * @param {Name} arm
   * @param {number} value
   */
  rating(experiment, user, arm, value) {
    this.report({ ...rewardOf({ experiment, user }, { arm, value }), onlyOnce: true });
  }

  /**
   * Reports that an arm or a slate of your own choosing was shown.
   * @param {string} experiment
   * @param {Name | readonly Name[]} arm
   * @param {{user?: Name | null, context?: Context | null, propensity?: number, id?: Name}} [options]
   * @returns {Decision}
   */
  record(experiment, arm, { user, context, propensity, id = this.freshId() } = {}) {
    const decision = decisionOf(experiment, String(id), namesOf(arm));
    const fields = { experiment, id: decision.id, user, context, propensity };
    this.report(shown(fallbackOf(decision.slate, fields)));
    return decision;
  }

  /** Waits for the feedback so far to be sent. False if some is still waiting. */
  flush(ms = 5000) {
    return this.#outbox.flush(ms);
  }

  /** Flushes, and drops what is left. */
  close(ms = 5000) {
    return this.#outbox.close(ms);
  }

  /**
   * A repeated request gets the same selection, so a second try is safe.
   * @protected
   * @param {"select" | "rank"} route
   * @param {Message} message
   */
  ask(route, message, deadlineMs = this.#deadlineMs) {
    return this.#connection.post(route, encode(message), deadlineMs, 2);
  }

  /**
   * @protected
   * @param {Report} report
   */
  report(report) {
    this.#outbox.add(report);
  }

  /**
   * @protected
   * @returns {string}
   */
  freshId() {
    return crypto.randomUUID();
  }

  /**
   * An outage must not repeat a warning for every call.
   * @param {string} what
   * @param {Error | string} cause
   */
  #warn(what, cause) {
    const [kind, reason] = cause instanceof Error ? [cause.name, cause.message] : ["", cause];
    if (performance.now() >= (this.#quietUntil.get(what + kind) ?? 0)) {
      this.#quietUntil.set(what + kind, performance.now() + QUIET_MS);
      this.#logger.warn(`Upperhand: ${what}: ${reason}`);
    }
  }
}

/**
 * @param {string} experiment
 * @param {string} id
 * @param {string[]} slate
 * @returns {Decision}
 */
function decisionOf(experiment, id, slate) {
  return { experiment, id, arm: slate[0] ?? null, slate, reason: null, ticket: null };
}
