import { Client } from "./client.js";
import { Refused, Unavailable } from "./errors.js";
import { copyOf, namesOf } from "./messages.js";

/** @import { Message, Name, Report } from "./messages.js" */

/** A `Client` for your own unit tests. It needs no service, and keeps all that it is told. */
export class FakeClient extends Client {
  /** While it is false, `select` and `rank` act as if their deadline had passed. */
  available = true;
  /** @type {Message[]} */
  requests = [];
  /** @type {Message[]} */
  impressions = [];
  /** @type {Message[]} */
  rewards = [];
  #ids = 0;

  /**
   * @param {Record<string, Name | readonly Name[]>} answers For each experiment, the arm that it
   *   selects, or a list for a slate or a ranking.
   */
  constructor(answers) {
    super(undefined, { logger: { warn() {} } });
    this.answers = { ...answers };
  }

  /**
   * @protected
   * @param {"select" | "rank"} route
   * @param {Message} message
   * @returns {Promise<Message>}
   */
  async ask(route, message) {
    const request = copyOf(message);
    const { experiment, id, count } = request;
    this.requests.push(request);
    if (!this.available) throw new Unavailable("the fake is not available");
    if (!Object.hasOwn(this.answers, experiment)) {
      throw new Refused(`unknown experiment '${experiment}'`);
    }
    const listed = namesOf(this.answers[experiment]);
    const arms = listed
      .filter((arm) => (request.arms ?? listed).includes(arm) && !request.exclude?.includes(arm))
      .slice(0, count ?? undefined);
    if (route === "rank") return { arms: arms.map((arm, n) => ({ arm, score: 1 / (n + 1) })) };
    const selection = { experiment, id, policy: "fake", time: new Date().toISOString() };
    const places = arms.map((arm) => ({ arm, propensity: 1 }));
    const first = places[0] ?? { arm: null, propensity: null, reason: "no_eligible_arm" };
    return { ...selection, ...first, ...(arms.length && listed.length > 1 && { slate: places }) };
  }

  /**
   * @protected
   * @param {Report} report
   */
  report(report) {
    const { route, message: { time, shown, ...message } } = report.next ?? report;
    if (route === "rewards") this.rewards.push(copyOf(message));
    else if (route === "impressions" || shown) this.impressions.push(copyOf(message));
  }

  /** @protected */
  freshId() {
    return `decision-${++this.#ids}`;
  }
}
