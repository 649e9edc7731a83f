// What is particular to Node. The scenarios in sdk/conformance cover the rest.

import assert from "node:assert/strict";
import { test } from "node:test";
import { GiveUp } from "timerd";
import { Server } from "timerd/testing";

async function start(t) {
  const server = await Server.start();
  t.after(() => server.close());
  return server;
}

async function ids(client) {
  const found = [];
  for await (const timer of client.list("q")) found.push(timer.id);
  return found;
}

test("bad arguments are named", async (t) => {
  const { client } = await start(t);
  for (const [message, wrong] of [
    [/no option delay;/, { delay: 5 }],
    [/delayMs/, { delayMs: NaN }],
    [/delayMs/, { delayMs: "5" }],
    [/at is not/, { at: new Date("soon") }],
    [/at is not/, { at: Date.now() }],
    [/payload/, { payload: { a: 1 } }],
    [/id is not/, { id: "\ud800" }],
    [/maxAttempts/, { maxAttempts: -1 }],
    [/keep, replace/, { ifExists: "KEEP" }],
    [/headers/, { headers: new Map([["a", "b"]]) }],
  ]) {
    await assert.rejects(client.schedule({ queue: "q", id: "a", ...wrong }), { reason: "INVALID_ARGUMENT", message });
  }
  await assert.rejects(client.stop({ queue: "q", id: "a", ifGeneration: 1 }), /bigint/);
  await assert.rejects(client.purge("q", { all: true, dry_run: true }), /dry_run/);
  assert.deepEqual(await ids(client), []);
});

test("a listed timer and a webhook come back whole", async (t) => {
  const { client, address } = await start(t);
  const name = { queue: "q", id: "a" };
  const options = { everyDays: 2, until: new Date("2099-01-01"), jitterMs: 5000 };
  await client.schedule({ ...name, ...options, headers: { k: "v" }, payload: Buffer.of(0xff) });
  const timer = await client.get(name);
  assert.deepEqual(timer.options, options);
  await client.stop(name);
  await client.restore([timer]);
  assert.deepEqual({ ...(await client.get(name)), generation: timer.generation }, timer);

  await client.configure("hooks", { webhook: { url: `http://${address}/`, raw: true, timeoutMs: 5000 } });
  const { webhook } = await client.configure("hooks", { webhook: { concurrency: 2 } });
  assert.deepEqual([webhook.raw, webhook.timeoutMs, webhook.concurrency], [true, 5000, 2]);
});

test("an aborted call is not sent later", async (t) => {
  const server = await start(t);
  const { client } = server;
  await server.stop();
  for (const signal of [AbortSignal.timeout(50), AbortSignal.abort()]) {
    await assert.rejects(client.schedule({ queue: "q", id: "aborted" }, { signal }), { reason: "ABORTED" });
    await assert.rejects(client.pause("q", { signal }), { reason: "ABORTED" });
  }
  await server.restart();
  await client.schedule({ queue: "q", id: "later" });
  assert.deepEqual([await ids(client), (await client.stats()).queues[0].paused], [["later"], false]);
  await assert.rejects(client.wait({ queue: "q", id: "never" }, { signal: AbortSignal.timeout(50) }), {
    reason: "ABORTED",
  });
});

test("a long line of handlers that throw at once does not overflow the stack", async (t) => {
  const { client } = await start(t);
  const count = 20_000;
  await client.scheduleMany(Array.from({ length: count }, (_, i) => ({ queue: "q", id: `${i}` })));
  const handler = () => {
    throw new GiveUp("no");
  };
  await client.consume("q", handler, { concurrency: 1, prefetch: count, maxFirings: count });
  assert.equal((await client.stats()).queues[0].dead, count);
});

test("a server that cannot start says why", async () => {
  await assert.rejects(Server.start({ flags: ["--no-such-flag"] }), /no-such-flag/);
  await assert.rejects(Server.start({ program: "/no/such/timerd" }), /TIMERD_BINARY/);
});
