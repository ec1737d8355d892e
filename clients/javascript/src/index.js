/**
 * @typedef {import("./messages.js").Decision} Decision
 * @typedef {import("./messages.js").Selection} Selection
 * @typedef {import("./messages.js").Ranking} Ranking
 * @typedef {import("./messages.js").Context} Context
 * @typedef {import("./messages.js").SelectOptions} SelectOptions
 * @typedef {import("./messages.js").RankOptions} RankOptions
 * @typedef {import("./messages.js").RewardOptions} RewardOptions
 * @typedef {import("./client.js").ClientOptions} ClientOptions
 */

export { Client } from "./client.js";
export { Refused, Unavailable, UpperhandError } from "./errors.js";
