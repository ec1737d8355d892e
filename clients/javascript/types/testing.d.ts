import { Client } from "./client.js";
import type { Message, Name, Report } from "./messages.js";
/** @import { Message, Name, Report } from "./messages.js" */
/** A `Client` for your own unit tests. It needs no service, and keeps all that it is told. */
export declare class FakeClient extends Client {
    #private;
    answers: {
        [x: string]: readonly Name[] | Name;
    };
    /** While it is false, `select` and `rank` act as if their deadline had passed. */
    available: boolean;
    /** @type {Message[]} */
    requests: Message[];
    /** @type {Message[]} */
    impressions: Message[];
    /** @type {Message[]} */
    rewards: Message[];
    /**
     * @param {Record<string, Name | readonly Name[]>} answers For each experiment, the arm that it
     *   selects, or a list for a slate or a ranking.
     */
    constructor(answers: Record<string, Name | readonly Name[]>);
    /**
     * @protected
     * @param {"select" | "rank"} route
     * @param {Message} message
     * @returns {Promise<Message>}
     */
    protected ask(route: "select" | "rank", message: Message): Promise<Message>;
    /**
     * @protected
     * @param {Report} report
     */
    protected report(report: Report): void;
    /** @protected */
    protected freshId(): string;
}
