import type { Context, Decision, DecisionReference, Message, Name, Ranking } from "./messages.js";
import type { RankOptions, Report, RewardOptions, SelectOptions } from "./messages.js";
export type ClientOptions = {
    /**
     * The service's `http.token`. Never put it in a web page.
     */
    token?: string;
    /**
     * How long `select` and `rank` wait. Default: 500.
     */
    deadlineMs?: number;
    /**
     * How long feedback is tried. Default: ten minutes.
     */
    retryForMs?: number;
    /**
     * The most feedback to hold in memory. Default: 100,000.
     */
    maxWaiting?: number;
    /**
     * Default: `console`.
     */
    logger?: {
        warn(message: string): void;
    };
};
/** The client for servers. Make one and share it. Its methods for feedback return at once. */
export declare class Client {
    #private;
    /** @param {ClientOptions} [options] */
    constructor(url?: string, options?: ClientOptions);
    /** How many impressions and rewards the client has given up on. */
    get dropped(): number;
    /**
     * Asks what to show. It throws an `UpperhandError` only if there is no fallback.
     * @param {string} experiment
     * @param {SelectOptions} [options]
     * @returns {Promise<Decision>}
     */
    select(experiment: string, options?: SelectOptions): Promise<Decision>;
    /**
     * Orders the arms by expected reward, and records nothing. Throws an `UpperhandError`.
     * @param {string} experiment
     * @param {RankOptions} [options]
     * @returns {Promise<Ranking>}
     */
    rank(experiment: string, options?: RankOptions): Promise<Ranking>;
    /**
     * Reports that the decision was shown. A slate's `positions` count from 1.
     * @param {DecisionReference} decision
     * @param {{positions?: number[]}} [options]
     */
    impression({ experiment, id, reason, fallback }: DecisionReference, { positions }?: {
        positions?: number[];
    }): void;
    /**
     * Reports what the decision earned.
     * @param {DecisionReference} decision
     * @param {RewardOptions} [options]
     */
    reward({ experiment, id, reason, fallback, slate }: DecisionReference, options?: RewardOptions): void;
    /**
     * Rewards the user's latest decision, in an experiment with `rewards_by = "user"`.
     * @param {string} experiment
     * @param {Name} user
     * @param {RewardOptions} [options]
     */
    rewardUser(experiment: string, user: Name, options?: RewardOptions): void;
    /**
     * Reports a rating that followed no decision.
     * @param {string} experiment
     * @param {Name} user
     * @param {Name} arm
     * @param {number} value
     */
    rating(experiment: string, user: Name, arm: Name, value: number): void;
    /**
     * Reports that an arm or a slate of your own choosing was shown.
     * @param {string} experiment
     * @param {Name | readonly Name[]} arm
     * @param {{user?: Name | null, context?: Context | null, propensity?: number, id?: Name}} [options]
     * @returns {Decision}
     */
    record(experiment: string, arm: Name | readonly Name[], { user, context, propensity, id }?: {
        user?: Name | null;
        context?: Context | null;
        propensity?: number;
        id?: Name;
    }): Decision;
    /** Waits for the feedback so far to be sent. False if some is still waiting. */
    flush(ms?: number): Promise<boolean>;
    /** Flushes, and drops what is left. */
    close(ms?: number): Promise<void>;
    /**
     * A repeated request gets the same selection, so a second try is safe.
     * @protected
     * @param {"select" | "rank"} route
     * @param {Message} message
     */
    protected ask(route: "select" | "rank", message: Message, deadlineMs?: number): Promise<Message>;
    /**
     * @protected
     * @param {Report} report
     */
    protected report(report: Report): void;
    /**
     * @protected
     * @returns {string}
     */
    protected freshId(): string;
}
