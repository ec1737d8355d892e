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
export type Decision = import("./messages.js").Decision;
export type Selection = import("./messages.js").Selection;
export type Ranking = import("./messages.js").Ranking;
export type Context = import("./messages.js").Context;
export type SelectOptions = import("./messages.js").SelectOptions;
export type RankOptions = import("./messages.js").RankOptions;
export type RewardOptions = import("./messages.js").RewardOptions;
export type ClientOptions = import("./client.js").ClientOptions;
export { Client } from "./client.js";
export { Refused, Unavailable, UpperhandError } from "./errors.js";
