// What only the JavaScript client has. Its argument is a local port on which nothing listens.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Client } from "upperhand-client";
import { FakeClient } from "upperhand-client/testing";

test("a reward that JSON would turn into a click is refused", () => {
  const decision = { experiment: "e", id: "1" };
  for (const value of [NaN, Infinity, null, "5"]) {
    assert.throws(() => new FakeClient({}).reward(decision, { value }), /finite number/);
  }
  assert.throws(() => new FakeClient({}).reward(decision, 19.99), /as an option/);
});

test("big integers and sets are sent as plain JSON", async () => {
  const fake = new FakeClient({ e: 7 });
  await fake.select("e", { id: 1, user: 2n ** 64n, arms: new Set([7]) });
  const request = { experiment: "e", id: "1", user: "18446744073709551616", arms: ["7"] };
  assert.deepEqual(fake.requests, [request]);
});

test("a bad URL or token is refused without being quoted", () => {
  const isDiscreet = (error) => error instanceof TypeError && !error.message.includes("sesame");
  assert.throws(() => new Client("http://me:sesame@localhost"), isDiscreet);
  assert.throws(() => new Client(undefined, { token: "open\nsesame" }), isDiscreet);
});

test("an outage is logged once, and its retries do not keep the process alive", async () => {
  const lines = [];
  const logger = { warn: (line) => lines.push(line) };
  const client = new Client(`http://127.0.0.1:${process.argv[2]}`, { logger, deadlineMs: 60000 });
  for (let n = 0; n < 5; n++) await client.select("e", { fallback: "a" });
  assert.equal(lines.filter((line) => line.includes("showing a fallback")).length, 1);
});
