export type Ticket = string | null | undefined;
/** @typedef {string | null | undefined} Ticket A decision that has none is not reported. */
/** Reports impressions and clicks from a web page. It needs a decision's ticket, and no token. */
export declare class Tracker {
    #private;
    /** @param {string} url Where the page reaches the service, without `/v1/track`. */
    constructor(url: string);
    /**
     * Resolves to whether the service took it, and never rejects. `positions` count from 1.
     * @param {Ticket} ticket
     * @param {{positions?: number[]}} [options]
     */
    impression(ticket: Ticket, { positions }?: {
        positions?: number[];
    }): Promise<boolean>;
    /**
     * The call goes on if the click leaves the page. A click on a slate needs its `position`.
     * @param {Ticket} ticket
     * @param {{position?: number}} [options]
     */
    click(ticket: Ticket, { position }?: {
        position?: number;
    }): Promise<boolean>;
    /**
     * Reports each element under `root` that has `data-upperhand-ticket`, now or later, when it
     * comes into view and when it is clicked. A slate's elements also have `data-upperhand-position`.
     * @param {Document | Element | ShadowRoot} [root]
     * @returns {() => void} Stops watching.
     */
    watch(root?: Document | Element | ShadowRoot): () => void;
}
