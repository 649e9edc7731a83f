import assert from "node:assert/strict";
import { afterEach, beforeEach, test } from "node:test";
import { GiveUp } from "timerd";
import { Server } from "timerd/testing";
import * as recipes from "./recipes.mjs";

const hour = 3_600_000;
let server, timers;
beforeEach(async () => (timers = (server = await Server.start()).client));
afterEach(() => server.close());

/** Starts a consumer, and returns the arguments of its first callback. */
const first = (recipe, ...given) => new Promise((resolve) => recipe(timers, ...given, (...seen) => resolve(seen)));

test("only the unpaid order is cancelled", async () => {
  const orders = {};
  const settle = (id, status) => (orders[id] ??= status);
  await recipes.placeOrder(timers, "paid", hour);
  await recipes.placeOrder(timers, "unpaid", 0);
  assert.deepEqual(await first(recipes.cancelUnpaid, settle), ["unpaid"]);
  assert.equal(await recipes.payOrder(timers, settle, "paid"), true);
  assert.equal(await recipes.payOrder(timers, settle, "unpaid"), false);
  await assert.rejects(timers.get({ queue: "unpaid", id: "paid" }), { reason: "NOT_FOUND" });
});

test("only the silent device is reported", async () => {
  await recipes.heartbeat(timers, "alive", 0);
  await recipes.heartbeat(timers, "alive", hour);
  await recipes.heartbeat(timers, "silent", 10);
  assert.deepEqual(await first(recipes.reportSilent), ["silent"]);
});

test("the last edit is saved by the cap", async () => {
  for (const text of ["one", "two"]) await recipes.edited(timers, "doc", text, hour, 50);
  const [id, , text] = await first(recipes.saveEdits);
  assert.deepEqual([id, text], ["doc", "two"]);
});

test("a dead letter is redriven", async () => {
  const event = { queue: "webhooks", id: "event" };
  await timers.schedule(event);
  await timers.consume("webhooks", () => Promise.reject(new GiveUp("gone")), { maxFirings: 1 });
  await recipes.redrive(timers);
  assert.equal((await timers.wait(event)).attempt, 1);
});

test("a declared cron runs", async () => {
  const seen = first(recipes.runReports);
  let moved;
  do moved = await timers.reschedule({ queue: "reports", id: "morning" });
  while (moved.outcome === "not_found");
  assert.deepEqual(await seen, [moved.deadline]);
});

test("a sleep waits out only the rest", async () => {
  await timers.schedule({ queue: "sleeps", id: "nap", delayMs: 50 });
  await recipes.sleep(timers, "nap", hour);
  await assert.rejects(timers.get({ queue: "sleeps", id: "nap" }), { reason: "NOT_FOUND" });
});
