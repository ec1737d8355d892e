/** A call to the service failed. */
export class UpperhandError extends Error {
  name = "UpperhandError";
}

/** The service will not take this call, so sending it again would not help. */
export class Refused extends UpperhandError {
  name = "Refused";

  /** @param {string} reason */
  constructor(reason, status = 400) {
    super(reason);
    this.status = status;
  }
}

/** The service did not answer in time, or cannot do the work just now. */
export class Unavailable extends UpperhandError {
  name = "Unavailable";

  /** @param {string} reason */
  constructor(reason, mayHaveArrived = true) {
    super(reason);
    this.mayHaveArrived = mayHaveArrived;
  }
}
