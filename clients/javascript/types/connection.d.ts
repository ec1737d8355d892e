import type { Message } from "./messages.js";
/** Calls to the service over HTTP. */
export declare class Connection {
    #private;
    /**
     * @param {string} url
     * @param {string} [token]
     */
    constructor(url: string, token?: string);
    /**
     * Throws `Refused`, or `Unavailable` after `ms` at the latest. A further try is made only when
     * a connection breaks, as one that has been idle may.
     * @param {string} route
     * @param {string} body
     * @param {number} ms
     * @returns {Promise<Message>}
     */
    post(route: string, body: string, ms: number, tries?: number): Promise<Message>;
}
