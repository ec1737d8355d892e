/** A call to the service failed. */
export declare class UpperhandError extends Error {
    name: string;
}
/** The service will not take this call, so sending it again would not help. */
export declare class Refused extends UpperhandError {
    status: number;
    name: string;
    /** @param {string} reason */
    constructor(reason: string, status?: number);
}
/** The service did not answer in time, or cannot do the work just now. */
export declare class Unavailable extends UpperhandError {
    mayHaveArrived: boolean;
    name: string;
    /** @param {string} reason */
    constructor(reason: string, mayHaveArrived?: boolean);
}
