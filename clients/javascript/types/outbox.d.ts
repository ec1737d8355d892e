import type { Connection } from "./connection.js";
import type { Report } from "./messages.js";
/** Sends feedback in batches, and tries again until the service has it. */
export declare class Outbox {
    #private;
    dropped: number;
    /**
     * @param {Connection} connection
     * @param {{retryForMs: number, maxWaiting: number, warn: (what: string, cause: Error | string) => void}} settings
     */
    constructor(connection: Connection, settings: {
        retryForMs: number;
        maxWaiting: number;
        warn: (what: string, cause: Error | string) => void;
    });
    /** @param {Report} report */
    add(report: Report): void;
    /**
     * Whether all that is waiting now has been accepted or dropped within this time.
     * @param {number} ms
     * @returns {Promise<boolean>}
     */
    flush(ms: number): Promise<boolean>;
    /** @param {number} ms */
    close(ms: number): Promise<void>;
}
