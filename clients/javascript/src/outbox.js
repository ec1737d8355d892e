import { Refused, Unavailable } from "./errors.js";
import { encode } from "./messages.js";

/** @import { Connection } from "./connection.js" */
/** @import { Report } from "./messages.js" */

const BATCH = 500;
const BETWEEN_BATCHES_MS = 50;
const CALL_MS = 10_000;
const FIRST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 2000;
// One message can cause these, so the others of its batch may still be good.
const FAULTS_OF_A_MESSAGE = [400, 413];

/** A report as text. It is made at once, so a bad value throws where it was passed. */
class Parcel {
  /** @param {Report} report */
  constructor({ route, message: { time, ...message }, onlyOnce, next }) {
    // With an id of its own, a reward counts once however many copies arrive.
    if (route === "rewards" && !onlyOnce) message.reward_id ??= crypto.randomUUID();
    this.route = route;
    this.body = encode(message);
    this.onlyOnce = onlyOnce;
    /** @type {Parcel | undefined} */
    this.next = next && new Parcel(next);
    /** @type {number | undefined} */
    this.decidedAt = time;
    this.queuedAt = performance.now();
  }

  /** A fallback says how old it is at each try. */
  json() {
    if (this.decidedAt === undefined) return this.body;
    return `{"age":${Math.max(Date.now() / 1000 - this.decidedAt, 0)},${this.body.slice(1)}`;
  }
}

/** Sends feedback in batches, and tries again until the service has it. */
export class Outbox {
  dropped = 0;
  /** @type {Record<Report["route"], Parcel[]>} */
  #queues = { fallbacks: [], impressions: [], rewards: [] };
  /** @type {Set<Parcel>} */
  #waiting = new Set();
  /** @type {Set<() => void>} */
  #onProgress = new Set();
  #isSending = false;
  #connection;
  #settings;

  /**
   * @param {Connection} connection
   * @param {{retryForMs: number, maxWaiting: number, warn: (what: string, cause: Error | string) => void}} settings
   */
  constructor(connection, settings) {
    this.#connection = connection;
    this.#settings = settings;
  }

  /** @param {Report} report */
  add(report) {
    this.#queue(new Parcel(report));
  }

  /**
   * Whether all that is waiting now has been accepted or dropped within this time.
   * @param {number} ms
   * @returns {Promise<boolean>}
   */
  flush(ms) {
    const earlier = [...this.#waiting].flatMap((parcel) => [parcel, parcel.next ?? parcel]);
    return new Promise((resolve) => {
      const finish = (/** @type {boolean} */ isFlushed) => {
        clearTimeout(timer);
        this.#onProgress.delete(check);
        resolve(isFlushed);
      };
      const check = () => earlier.some((parcel) => this.#waiting.has(parcel)) || finish(true);
      const timer = setTimeout(() => finish(false), ms);
      this.#onProgress.add(check);
      check();
    });
  }

  /** @param {number} ms */
  async close(ms) {
    await this.flush(ms);
    for (const queue of Object.values(this.#queues)) queue.length = 0;
    this.#drop([...this.#waiting], "the client was closed before the service took it");
  }

  /** @param {Parcel} parcel */
  #queue(parcel) {
    if (this.#waiting.size >= this.#settings.maxWaiting) {
      return this.#drop([parcel], `${this.#waiting.size} messages are waiting already`);
    }
    this.#waiting.add(parcel);
    this.#queues[parcel.route].push(parcel);
    if (!this.#isSending) {
      this.#isSending = true;
      queueMicrotask(() => this.#sendAll());
    }
  }

  async #sendAll() {
    const queues = Object.values(this.#queues);
    while (this.#waiting.size) {
      for (const queue of queues) await this.#deliver(queue.splice(0, BATCH));
      for (const check of this.#onProgress) check();
      if (queues.every((queue) => !queue.length)) {
        await new Promise((resolve) => setTimeout(resolve, BETWEEN_BATCHES_MS));
      }
    }
    this.#isSending = false;
  }

  /**
   * Later feedback waits meanwhile, since of a decision's ratings the last one counts.
   * @param {Parcel[]} batch
   * @returns {Promise<void>}
   */
  async #deliver(batch) {
    for (let pause = FIRST_PAUSE_MS; ; pause = Math.min(2 * pause, LONGEST_PAUSE_MS)) {
      const failure = await this.#post(batch);
      batch = batch.filter((parcel) => this.#waiting.has(parcel));
      if (!failure) {
        for (const parcel of batch) this.#waiting.delete(parcel);
        for (const { next } of batch) if (next) this.#queue(next);
        return;
      }
      if (failure instanceof Refused) return this.#sortOut(batch, failure);
      const oldest = performance.now() - this.#settings.retryForMs;
      const isLost = (/** @type {Parcel} */ parcel) =>
        parcel.queuedAt < oldest || (failure.mayHaveArrived && parcel.onlyOnce);
      this.#drop(batch.filter(isLost), failure);
      this.#settings.warn("feedback is waiting", failure);
      // An outage must not keep the process from ending. `flush` has a timer that does keep it.
      await new Promise((resolve) => {
        /** @type {any} */ (setTimeout(resolve, (pause * (1 + Math.random())) / 2)).unref?.();
      });
    }
  }

  /** @param {Parcel[]} batch */
  async #post(batch) {
    const texts = batch.filter((parcel) => this.#waiting.has(parcel)).map((one) => one.json());
    try {
      if (texts.length) await this.#connection.post(batch[0].route, `[${texts}]`, CALL_MS);
    } catch (error) {
      return /** @type {Refused | Unavailable} */ (error);
    }
  }

  /**
   * @param {Parcel[]} batch
   * @param {Refused} refusal
   */
  async #sortOut(batch, refusal) {
    if (batch.length < 2 || !FAULTS_OF_A_MESSAGE.includes(refusal.status)) {
      return this.#drop(batch, refusal);
    }
    await this.#deliver(batch.slice(0, batch.length >> 1));
    await this.#deliver(batch.slice(batch.length >> 1));
  }

  /**
   * @param {Parcel[]} parcels
   * @param {Error | string} cause
   */
  #drop(parcels, cause) {
    for (const parcel of parcels) this.#waiting.delete(parcel);
    this.dropped += parcels.length;
    if (parcels.length) this.#settings.warn("feedback was dropped", cause);
  }
}
