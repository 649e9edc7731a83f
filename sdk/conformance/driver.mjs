// The driver of the Node client.

import { createInterface } from "node:readline";
import { BulkError, Client, GiveUp, RetryAfter, Snooze, TimerdError } from "../node/dist/index.js";

let client;
const verdicts = new Map();
const draining = new AbortController();

const rekey = (object, rename, convert) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [rename(key), convert(value, key)]));

function decode(value, key) {
  if (key === "if_generation") return BigInt(value);
  if (Array.isArray(value)) return value.map(decode);
  if (value === null || typeof value !== "object" || key === "headers") return value;
  if ("date" in value) return new Date(value.date);
  return rekey(value, (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase()), decode);
}

function encode(value, key) {
  if (value instanceof TimerdError) return { reason: value.reason };
  if (value instanceof Date) return value.getTime();
  if (typeof value === "bigint" || Buffer.isBuffer(value)) return value.toString();
  if (Array.isArray(value)) return value.map(encode);
  if (value === null || typeof value !== "object" || key === "headers") return value;
  return rekey(value, (name) => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`), encode);
}

const say = (message) => console.log(JSON.stringify(encode(message)));

async function handle(firing) {
  const { verdict, delayMs, at, payload } = await new Promise((resolve, reject) => {
    verdicts.set(firing.id, resolve);
    say({ event: "started", value: firing });
    firing.signal.onabort = () => (say({ event: "cancelled", value: firing }), reject(firing.signal.reason));
  });
  if (verdict === "fail") throw new Error("it broke");
  if (verdict === "retry") throw new RetryAfter(delayMs, "it broke");
  if (verdict === "give_up") throw new GiveUp("it broke");
  if (verdict === "snooze") throw new Snooze(at ?? delayMs, payload);
}

async function list(queue, options) {
  const timers = [];
  for await (const timer of client.list(queue, options)) timers.push(timer);
  return timers;
}

const tracing = {
  inject: (headers) => (headers.traceparent = "injected"),
  aroundHandler: (firing, run) => (say({ event: "traced", value: firing }), run()),
};

const ops = {
  connect({ addresses, trace, ...options }) {
    client = new Client(addresses, { ...options, ...(trace && tracing) });
  },
  consume: ({ queue, auto, ...options }) =>
    client.consume(queue, auto ? (value) => say({ event: "started", value }) : handle, {
      ...options,
      signal: draining.signal,
    }),
  finish: (args) => verdicts.get(args.id)(args),
  drain: () => draining.abort(),
  copy: async ({ queue, to }) => client.restore((await list(queue)).map((timer) => ({ ...timer, queue: to }))),
  stop: async (args) => ({ outcome: await client.stop(args) }),
  schedule_many: ({ items }) => client.scheduleMany(items),
  reschedule_many: ({ items }) => client.rescheduleMany(items),
  stop_many: ({ items }) => client.stopMany(items),
  list: ({ queue, ...options }) => list(queue, options),
  purge: ({ queue, ...options }) => client.purge(queue, options),
  pause: ({ queue }) => client.pause(queue),
  resume: ({ queue }) => client.resume(queue),
  configure: ({ queue, ...change }) => client.configure(queue, change),
  preview: ({ count, ...timer }) => client.preview(timer, { count }),
};

createInterface(process.stdin).on("line", async (line) => {
  const { n, op, args } = decode(JSON.parse(line));
  try {
    say({ n, value: await (ops[op] ? ops[op](args ?? {}) : client[op](args ?? {})) });
  } catch (error) {
    if (error instanceof BulkError) say({ n, reason: "BULK", value: error.results });
    else say({ n, reason: error.reason ?? "CRASH", message: error.stack });
  }
});
