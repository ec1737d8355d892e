/**
 * @typedef {string | number | bigint} Name
 * @typedef {Record<string, string | number | boolean | readonly string[] | null | undefined>} Context
 * @typedef {Record<string, any>} Message
 */
export type Name = string | number | bigint;
export type Context = Record<string, string | number | boolean | readonly string[] | null | undefined>;
export type Message = Record<string, any>;
export type RankOptions = {
    user?: Name | null;
    context?: Context | null;
    /**
     * The eligible arms.
     */
    arms?: Iterable<Name> | null;
    exclude?: Iterable<Name> | null;
    /**
     * The most arms to return.
     */
    count?: number | null;
    /**
     * In place of the client's.
     */
    deadlineMs?: number;
};
export type DecisionOptions = {
    /**
     * The decision's id. Default: a fresh UUID.
     */
    id?: Name | null;
    /**
     * What your own rules would show.
     */
    default?: Name | null;
    /**
     * The arm or slate to show if the service
     * gives none. Default: `default`.
     */
    fallback?: Name | readonly Name[] | null;
};
export type SelectOptions = RankOptions & DecisionOptions;
export type RewardOptions = {
    /**
     * A click needs none.
     */
    value?: number;
    metric?: string;
    /**
     * Counted from 1.
     */
    position?: number;
    arm?: Name;
    /**
     * Rewards that share one count once.
     */
    rewardId?: Name;
};
export type Selection = {
    experiment: string;
    id: string;
    arm: string | null;
    propensity: number | null;
    policy: string;
    time: string;
    user?: string;
    model?: number;
    holdout?: boolean;
    eligible?: number;
    affinity?: number;
    reason?: string;
    sticky?: boolean;
    suggested?: string;
    slate?: {
        arm: string;
        propensity: number;
        affinity?: number;
    }[];
    ticket?: string;
};
export type Decision = {
    experiment: string;
    id: string;
    arm: string | null;
    /**
     * Every arm to show, best position first; or `arm` alone.
     */
    slate: string[];
    /**
     * The selection's, or "fallback" if the service gave none.
     */
    reason: string | null;
    /**
     * Lets a web page report the impression and the click.
     */
    ticket: string | null;
    /**
     * The service's whole answer.
     */
    selection?: Selection;
    /**
     * Why the service gave no selection.
     */
    error?: string;
    /**
     * What the client tells the service in that case.
     */
    fallback?: Message;
};
export type DecisionReference = Pick<Decision, "experiment" | "id"> & Partial<Decision>;
export type Ranking = {
    /**
     * Best first.
     */
    arms: {
        arm: string;
        score: number;
    }[];
    /**
     * The version that scored them, if a model did.
     */
    model: number | null;
    knownUser: boolean;
};
export type Report = {
    route: "fallbacks" | "impressions" | "rewards";
    message: Message;
    /**
     * A second copy would count again.
     */
    onlyOnce?: boolean;
    /**
     * It is sent only once the service has accepted this one.
     */
    next?: Report;
};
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
export declare function encode(message: Message): string;
/**
 * The message as the service would get it, which later changes to its values leave alone.
 * @param {Message} message
 * @returns {Message}
 */
export declare function copyOf(message: Message): Message;
/** @param {Name | Iterable<Name> | null | undefined} arms */
export declare function namesOf(arms: Name | Iterable<Name> | null | undefined): string[];
/**
 * @param {string} experiment
 * @param {RankOptions} options
 * @returns {Message}
 */
export declare function queryOf(experiment: string, { user, context, arms, exclude, count }: RankOptions): Message;
/**
 * @param {Message} owner The experiment, and the id or the user.
 * @param {RewardOptions} options
 * @returns {Report}
 */
export declare function rewardOf(owner: Message, options: RewardOptions): Report;
/**
 * @param {string[]} arms
 * @param {Message} fields
 */
export declare function fallbackOf(arms: string[], fields: Message): Message;
/**
 * @param {Message} fallback
 * @param {number[]} [positions]
 * @returns {Report}
 */
export declare function shown(fallback: Message, positions?: number[]): Report;
