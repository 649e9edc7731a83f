// node race.mjs JOB ADDRESS TIMERS does one job of the sdk suite, and prints its rate.

import assert from "node:assert/strict";
import { createRequire } from "node:module";

const require = createRequire(import.meta.url);
const [job, address, timers] = process.argv.slice(2);
const count = Number(timers);
const warmUp = count >> 2; // calls that are not timed, while the compiler works
const [host, port] = address.split(":");
const hour = 3_600_000;
const data = (i) => ({ order: i, action: "cancel" });
const software = [`Node ${process.versions.node}`];

function load(name) {
  software.push(`${name} ${require(`${name}/package.json`).version}`);
  return require(name);
}

function timerd() {
  return new (require("../../sdk/node").Client)(address);
}

/** Makes single calls from 64 tasks, and checks that the server holds a timer for each. */
async function calls(call, held) {
  let next = 0;
  const until = (end) =>
    Promise.all(
      Array.from({ length: 64 }, async () => {
        while (next < end) await call(next++);
      }),
    );
  await until(warmUp);
  const began = performance.now();
  await until(warmUp + count);
  const rate = count / ((performance.now() - began) / 1000);
  assert.equal(await held(), warmUp + count);
  return rate;
}

/** Times a consumer from the end of its warm-up until the server has confirmed every job. */
async function consumption(consume, left) {
  let [handled, began] = [0, 0];
  await consume((order) => {
    assert.equal(order.action, "cancel");
    if (++handled === warmUp) began = performance.now();
  });
  const rate = count / ((performance.now() - began) / 1000);
  assert.deepEqual([handled, await left()], [warmUp + count, 0]);
  return rate;
}

const held = (client) => async () => (await client.stats()).queues.reduce((n, q) => n + q.pending + q.ready + q.inFlight, 0);
const all = (make) => Array.from({ length: warmUp + count }, (_, i) => make(i));

// In its favour, BullMQ keeps no finished job and next to no events. Auto-pipelining slows it, so that is off.
const connection = { host, port };
const bullQueue = ({ Queue }) =>
  new Queue("bench", { connection, streams: { events: { maxLen: 1 } }, defaultJobOptions: { removeOnComplete: true } });

const jobs = {
  schedule() {
    const client = timerd();
    return calls((i) => client.schedule({ queue: "bench", id: `timer-${i}`, delayMs: hour }), held(client));
  },
  // With no payload a timer is one command, which is the peer's best case.
  zadd() {
    const redis = new (load("ioredis").Redis)({ host, port, enableAutoPipelining: true });
    return calls(
      (i) => redis.zadd("bench", Date.now() + hour, `timer-${i}`),
      () => redis.zcard("bench"),
    );
  },
  scheduleJobs() {
    const client = timerd();
    const job = (i) => ({ queue: "bench", id: `timer-${i}`, delayMs: hour, payload: JSON.stringify(data(i)) });
    return calls((i) => client.schedule(job(i)), held(client));
  },
  // A payload needs a hash beside the sorted set. The two commands travel together, with no transaction.
  zaddAndHset() {
    const redis = new (load("ioredis").Redis)({ host, port, enableAutoPipelining: true });
    const add = (id, payload) => Promise.all([redis.hset("data", id, payload), redis.zadd("bench", Date.now() + hour, id)]);
    return calls(
      (i) => add(`timer-${i}`, JSON.stringify(data(i))),
      () => redis.zcard("bench"),
    );
  },
  addJobs() {
    const queue = bullQueue(load("bullmq"));
    return calls(
      (i) => queue.add("job", data(i), { jobId: `timer-${i}`, delay: hour }),
      () => queue.getDelayedCount(),
    );
  },
  async consumeJobs() {
    const client = timerd();
    await client.scheduleMany(all((i) => ({ queue: "bench", id: `timer-${i}`, payload: JSON.stringify(data(i)) })));
    const options = { concurrency: 64, prefetch: 2000, maxFirings: warmUp + count };
    return consumption(
      (handle) => client.consume("bench", async (firing) => handle(JSON.parse(firing.payload)), options),
      held(client),
    );
  },
  // Its jobs are not delayed, which spares it moving them when they come due.
  async workJobs() {
    const bullmq = load("bullmq");
    const queue = bullQueue(bullmq);
    await queue.addBulk(all((i) => ({ name: "job", data: data(i), opts: { jobId: `timer-${i}` } })));
    return consumption(
      (handle) =>
        new Promise((resolve, reject) => {
          let completed = 0;
          new bullmq.Worker("bench", async (job) => handle(job.data), { connection, concurrency: 1000 })
            .on("completed", () => ++completed === warmUp + count && resolve())
            .on("failed", (_, error) => reject(error));
        }),
      () => queue.getJobCountByTypes("waiting", "active", "delayed", "failed"),
    );
  },
};

process.stdout.write(JSON.stringify({ rate: await jobs[job](), software }), () => process.exit());
