// Lets the Python tests drive the JavaScript client: one call a line in, one result a line out.
import { createInterface } from "node:readline";
import { Client } from "../../clients/javascript/src/index.js";
import { FakeClient } from "../../clients/javascript/src/testing.js";

let client;
const commands = {
  open: (...given) => void (client = new Client(...given)),
  fake: (answers) => void (client = new FakeClient(answers)),
  get: (name) => client[name],
  set: (name, value) => void (client[name] = value),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [method, ...given] = JSON.parse(line);
  try {
    const result = await (commands[method] ?? client[method].bind(client))(...given);
    console.log(JSON.stringify({ result }));
  } catch ({ name, message }) {
    console.log(JSON.stringify({ name, message }));
  }
}
