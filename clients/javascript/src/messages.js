/**
 * @typedef {string | number | bigint} Name
 * @typedef {Record<string, string | number | boolean | readonly string[] | null | undefined>} Context
 * @typedef {Record<string, any>} Message
 */

/**
 * @typedef {object} RankOptions
 * @property {Name | null} [user]
 * @property {Context | null} [context]
 * @property {Iterable<Name> | null} [arms] The eligible arms.
 * @property {Iterable<Name> | null} [exclude]
 * @property {number | null} [count] The most arms to return.
 * @property {number} [deadlineMs] In place of the client's.
 */

/**
 * @typedef {object} DecisionOptions
 * @property {Name | null} [id] The decision's id. Default: a fresh UUID.
 * @property {Name | null} [default] What your own rules would show.
 * @property {Name | readonly Name[] | null} [fallback] The arm or slate to show if the service
 *   gives none. Default: `default`.
 */

/** @typedef {RankOptions & DecisionOptions} SelectOptions */

/**
 * @typedef {object} RewardOptions A reward on a slate needs its `position` or its `arm`.
 * @property {number} [value] A click needs none.
 * @property {string} [metric]
 * @property {number} [position] Counted from 1.
 * @property {Name} [arm]
 * @property {Name} [rewardId] Rewards that share one count once.
 */

/**
 * @typedef {object} Selection The service's answer to a request.
 * @property {string} experiment
 * @property {string} id
 * @property {string | null} arm
 * @property {number | null} propensity
 * @property {string} policy
 * @property {string} time
 * @property {string} [user]
 * @property {number} [model]
 * @property {boolean} [holdout]
 * @property {number} [eligible]
 * @property {number} [affinity]
 * @property {string} [reason]
 * @property {boolean} [sticky]
 * @property {string} [suggested]
 * @property {{arm: string, propensity: number, affinity?: number}[]} [slate]
 * @property {string} [ticket]
 */

/**
 * @typedef {object} Decision What to show. It is plain data, so it survives JSON.
 * @property {string} experiment
 * @property {string} id
 * @property {string | null} arm
 * @property {string[]} slate Every arm to show, best position first; or `arm` alone.
 * @property {string | null} reason The selection's, or "fallback" if the service gave none.
 * @property {string | null} ticket Lets a web page report the impression and the click.
 * @property {Selection} [selection] The service's whole answer.
 * @property {string} [error] Why the service gave no selection.
 * @property {Message} [fallback] What the client tells the service in that case.
 */

/** @typedef {Pick<Decision, "experiment" | "id"> & Partial<Decision>} DecisionReference */

/**
 * @typedef {object} Ranking
 * @property {{arm: string, score: number}[]} arms Best first.
 * @property {number | null} model The version that scored them, if a model did.
 * @property {boolean} knownUser
 */

/**
 * @typedef {object} Report A piece of feedback, and the route that takes it.
 * @property {"fallbacks" | "impressions" | "rewards"} route
 * @property {Message} message
 * @property {boolean} [onlyOnce] A second copy would count again.
 * @property {Report} [next] It is sent only once the service has accepted this one.
 */

/** @param {Message} message */
export function encode(message) {
  return JSON.stringify(message, (_, value) => (typeof value === "bigint" ? `${value}` : value));
}

/**
 * The message as the service would get it, which later changes to its values leave alone.
 * @param {Message} message
 * @returns {Message}
 */
export function copyOf(message) {
  return JSON.parse(encode(message));
}

/** @param {Name | Iterable<Name> | null | undefined} arms */
export function namesOf(arms) {
  if (arms == null) return [];
  return typeof arms === "object" ? Array.from(arms, String) : [String(arms)];
}

/**
 * @param {string} experiment
 * @param {RankOptions} options
 * @returns {Message}
 */
export function queryOf(experiment, { user, context, arms, exclude, count }) {
  if (typeof arms === "string" || typeof exclude === "string") {
    throw new TypeError("`arms` and `exclude` take a list of arms, not one string");
  }
  const lists = { arms: arms && namesOf(arms), exclude: exclude && namesOf(exclude) };
  return { experiment, user, context, ...lists, count };
}

/**
 * @param {Message} owner The experiment, and the id or the user.
 * @param {RewardOptions} options
 * @returns {Report}
 */
export function rewardOf(owner, options) {
  if (typeof options !== "object") {
    throw new TypeError("give a reward's value as an option, such as { value: 19.99 }");
  }
  const { value, metric, position, arm, rewardId } = options;
  // JSON would spell NaN as null, which the service would count as a click.
  if (value !== undefined && !Number.isFinite(value)) {
    throw new TypeError(`a reward must be a finite number, not the ${typeof value} ${value}`);
  }
  const message = { ...owner, reward: value, reward_id: rewardId, metric, position, arm };
  return { route: "rewards", message };
}

/**
 * @param {string[]} arms
 * @param {Message} fields
 */
export function fallbackOf(arms, fields) {
  const shown = { arm: arms[0], slate: arms.length > 1 ? arms : undefined };
  return copyOf({ ...fields, ...shown, time: Date.now() / 1000 });
}

/**
 * @param {Message} fallback
 * @param {number[]} [positions]
 * @returns {Report}
 */
export function shown(fallback, positions) {
  return { route: "fallbacks", message: { ...fallback, shown: true, positions } };
}
