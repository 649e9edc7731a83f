// One call of consume. Answers go through the pipe, which repeats them until they arrive.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";
import { asBuffer, Backoff, readAll, service } from "./connection.js";
import * as convert from "./convert.js";
import { atLimit, invalid, temporary, TimerdError } from "./errors.js";
import * as pb from "./gen/timerd/v1/timerd.js";
import { type Answer, Call, type Item, type List, type Pipe } from "./pipe.js";
import type { ClientOptions, ConsumeOptions, Firing, Handler } from "./types.js";
import { GiveUp, RetryAfter, Snooze } from "./verdicts.js";

const maxInFlight = 100_000;
const longestTimerMs = 2 ** 31 - 1; // Node would run a longer one at once
// Without this, the answer of a handler that the drain timeout has just aborted would never be sent.
const lastAnswerTimeoutMs = 250;
// With no other consumer, released firings come straight back, so a surplus is not released at once.
const surplusPauseMs = 100;

const checkOptions = convert.only("signal concurrency prefetch ackTimeoutMs drainTimeoutMs id maxFirings");

/** What a handler is given. */
class ReceivedFiring implements Firing {
  readonly id;
  readonly generation;
  readonly payload;
  readonly headers;
  readonly deadline;
  readonly tick;
  readonly attempt;
  readonly missed;
  readonly overdue;
  readonly #delivery;

  constructor(
    readonly queue: string,
    message: pb.Firing,
    delivery: Delivery,
  ) {
    this.id = message.id;
    this.generation = BigInt(message.generation);
    this.payload = convert.buffer(message.payload);
    this.headers = message.headers;
    this.deadline = new Date(message.deadlineMs);
    this.tick = convert.date(message.tickMs);
    this.attempt = message.attempt;
    this.missed = message.missed;
    this.overdue = message.overdue;
    this.#delivery = delivery;
  }

  /** It is made on demand, since it costs more than a quick handler does. */
  get signal(): AbortSignal {
    return (this.#delivery.controller ??= new AbortController()).signal;
  }
}

/** A firing in this process's hands. */
interface Delivery {
  key: string;
  message: pb.Firing; // of its latest delivery, and so also its receipt
  stage: "waiting" | "running" | "acking" | "handedBack";
  extending: boolean;
  controller?: AbortController;
}

export class Consumer {
  /** Resolves once the consumer has drained. */
  readonly ended: Promise<void>;
  /** Resolves then too, or once the drain has overrun because a handler has not returned. */
  readonly endedOrOverdue: Promise<void>;
  failure?: TimerdError; // what retrying cannot mend
  allAnswered = true;

  readonly #request: pb.WatchRequest;
  readonly #concurrency: number;
  readonly #maxFirings: number;
  readonly #drainTimeoutMs: number;

  readonly #held = new Map<string, Delivery>(); // until it is handed back, or its ack is confirmed
  #line: Delivery[] = []; // from #next on, those not yet started
  #next = 0;
  #running = 0;
  #started = 0;
  readonly #answers = new Set<Call>(); // not yet confirmed
  readonly #extends = new Set<Call>();

  #rpc?: { cancel(): void }; // the stream
  #quota = 0; // with maxFirings: how many more the stream will send
  #accepting = true; // handlers may start
  #timedOut = false; // the drain timeout has passed
  readonly #stopped = new AbortController();
  readonly #timers: Partial<Record<"extend" | "surplus" | "drain" | "overdue" | "lastAnswer", NodeJS.Timeout>> = {};
  #end = () => {};
  #overdue = () => {};

  constructor(
    private readonly pipe: Pipe,
    private readonly logger: NonNullable<ClientOptions["logger"]>,
    private readonly queue: string,
    private readonly handler: Handler,
    options: ConsumeOptions,
  ) {
    checkOptions(options);
    const concurrency = convert.count("concurrency", options.concurrency ?? 16);
    const prefetch = convert.count("prefetch", options.prefetch);
    const ackTimeoutMs = convert.millis("ackTimeoutMs", options.ackTimeoutMs ?? 30_000);
    if (concurrency < 1 || concurrency + prefetch > maxInFlight) {
      throw invalid(`concurrency is ${concurrency}; it must be at least 1, and with prefetch at most ${maxInFlight}`);
    }
    if (ackTimeoutMs < 1) throw invalid(`ackTimeoutMs is ${ackTimeoutMs}; it must be at least 1`);
    this.#concurrency = concurrency;
    this.#maxFirings = convert.count("maxFirings", options.maxFirings);
    this.#drainTimeoutMs = Math.min(options.drainTimeoutMs ?? 20_000, longestTimerMs);
    this.#request = {
      queue: convert.text("queue", queue),
      id: convert.text("id", options.id),
      consumer: randomUUID(), // tells the server that a new stream is the same consumer's
      maxInFlight: concurrency + prefetch,
      ackTimeoutMs,
      maxFirings: 0,
    };

    this.ended = new Promise((resolve) => (this.#end = resolve));
    this.endedOrOverdue = Promise.race([this.ended, new Promise<void>((resolve) => (this.#overdue = resolve))]);
    // A third of the timeout, so that one round may be lost.
    this.#timers.extend = setInterval(() => this.#extend(), Math.min(ackTimeoutMs / 3, longestTimerMs));
    void this.#watch();
  }

  drain(failure?: TimerdError): void {
    if (this.#stopped.signal.aborted) return;
    this.failure ??= failure;
    this.#timers.drain ??= setTimeout(() => {
      this.#timedOut = true;
      this.#timers.overdue = setTimeout(this.#overdue, 1000);
      for (const delivery of this.#held.values()) this.#abort(delivery, "the drain timeout has passed");
      this.#maybeEnd();
    }, this.#drainTimeoutMs);
    this.#stopAccepting();
  }

  #stopAccepting(): void {
    if (this.#accepting) {
      this.#accepting = false;
      this.#releaseLast(Infinity);
      this.#extend(true); // which tells the server to send no more
    }
    this.#maybeEnd();
  }

  /** Ends once the handlers have, and their answers are confirmed or given up. */
  #maybeEnd(): void {
    if (this.#accepting || this.#running > 0 || this.#stopped.signal.aborted) return;
    if (this.#answers.size > 0) {
      if (!this.#timedOut) return;
      this.#timers.lastAnswer ??= setTimeout(() => {
        this.#loseAnswers(new Error("the drain timeout has passed"));
        for (const call of this.#answers) call.done = true;
        this.#answers.clear();
        this.#maybeEnd();
      }, lastAnswerTimeoutMs);
      return;
    }
    for (const call of this.#extends) call.done = true;
    for (const timer of Object.values(this.#timers)) clearTimeout(timer);
    this.#stopped.abort();
    this.#rpc?.cancel();
    this.#end();
  }

  /** Receives firings through any number of streams, one after another. It logs an outage once a minute. */
  async #watch(): Promise<void> {
    const backoff = new Backoff();
    let [since, warned] = [0, 0];
    for (let skip = 0; this.#accepting; skip++) {
      const error = await this.#watchOnce(skip, () => {
        backoff.reset();
        since = warned = 0;
      });
      // Those are ours still if timerd ended the stream, and not if the connection broke.
      // Releasing them is right in both cases. What is running goes on being extended.
      this.#releaseLast(Infinity);
      if (!error || !this.#accepting) continue;
      if (!temporary(error)) return this.drain(error);

      const now = performance.now();
      since ||= now;
      const handover = error.reason === "NOT_SERVING" && now - since < 1000;
      if (!handover && (!warned || now - warned > 60_000)) {
        this.logger.warn(`timerd: cannot receive firings of ${inspect(this.queue)}; still trying: ${error.message}`);
        warned = now;
      }
      // Thousands of refused watchers must not become a load of their own.
      await sleep(backoff.next(atLimit(error) ? 5000 : 250), 0, { signal: this.#stopped.signal }).catch(() => {});
    }
  }

  /** Returns why the stream ended, unless this consumer ended it. */
  async #watchOnce(skip: number, attached: () => void): Promise<TimerdError | undefined> {
    this.pipe.connect(); // now, lest watchers take all the streams that the server allows
    const connection = this.pipe.dialer.dial(skip);
    if (connection instanceof TimerdError) return connection;
    this.#quota = this.#maxFirings && this.#maxFirings - this.#started;
    const rpc = connection.makeServerStreamRequest(
      `${service}Watch`,
      asBuffer,
      (wire) => pb.WatchResponse.decode(wire),
      pb.WatchRequest.encode({ ...this.#request, maxFirings: this.#quota }).finish(),
      this.pipe.dialer.metadata.clone(),
    );
    this.#rpc = rpc;
    rpc.once("data", () => {
      attached();
      this.#extend(); // to learn what became of the running firings meanwhile
    });
    const status = await readAll(rpc, (response) => this.#take(response.firings));
    connection.close();
    const replaced = this.#rpc !== rpc;
    this.#rpc = undefined;
    return replaced ? undefined : connection.explain(status);
  }

  #take(firings: pb.Firing[]): void {
    if (this.#stopped.signal.aborted) return;
    this.#quota -= firings.length;
    for (const message of firings) {
      const key = `${message.generation} ${message.id}`;
      const earlier = this.#held.get(key);
      if (earlier) {
        earlier.message = message; // the work in hand answers for this delivery too
        continue;
      }
      const delivery: Delivery = { key, message, stage: "waiting", extending: false, controller: undefined };
      this.#held.set(key, delivery);
      this.#line.push(delivery);
    }
    this.#startHandlers();
    if (!this.#accepting) this.#releaseLast(Infinity);
    if (this.#surplus() > 0) {
      this.#timers.surplus ??= setTimeout(() => {
        this.#timers.surplus = undefined;
        this.#releaseLast(this.#surplus());
      }, surplusPauseMs);
    }
  }

  /** A new stream knows nothing of the handlers that still run for the last, so it sends too many. */
  #surplus(): number {
    return this.#running + this.#line.length - this.#next - this.#request.maxInFlight;
  }

  #startHandlers(): void {
    while (this.#accepting && this.#running < this.#concurrency && this.#next < this.#line.length) {
      const delivery = this.#line[this.#next++]!;
      delivery.stage = "running";
      this.#running++;
      if (++this.#started === this.#maxFirings) this.#stopAccepting();
      void this.#handle(delivery);
    }
    // Shifting a long array for each firing would take quadratic time.
    if (2 * this.#next > this.#line.length) [this.#line, this.#next] = [this.#line.slice(this.#next), 0];
  }

  async #handle(delivery: Delivery): Promise<void> {
    const firing = new ReceivedFiring(this.queue, delivery.message, delivery);
    try {
      await this.handler(firing);
      delivery.stage = "acking"; // held until the server confirms, so that a redelivery is not run
      this.#answer("acks", { queue: this.queue, receipts: [delivery.message] }, delivery);
    } catch (thrown) {
      await Promise.resolve(); // a handler that throws at once must not deepen the stack for each firing
      const verdict = thrown instanceof Snooze || thrown instanceof RetryAfter || thrown instanceof GiveUp;
      if (!verdict && delivery.controller?.signal.aborted) {
        this.#release(delivery);
      } else {
        if (!verdict) this.logger.warn(`timerd: the handler of ${inspect(firing.id)} failed:`, thrown);
        this.#forget(delivery); // at once, since its retry may arrive before the reply
        this.#handBack(delivery, thrown);
      }
    }
    this.#running--;
    this.#startHandlers();
    this.#maybeEnd();
  }

  #abort(delivery: Delivery, why: string): void {
    if (delivery.stage === "running") (delivery.controller ??= new AbortController()).abort(new Error(why));
  }

  #forget(delivery: Delivery): void {
    delivery.stage = "handedBack";
    this.#held.delete(delivery.key);
  }

  #release(delivery: Delivery): void {
    this.#forget(delivery);
    this.#answer("releases", { queue: this.queue, receipts: [delivery.message], draining: !this.#accepting }, delivery);
  }

  #releaseLast(count: number): void {
    const from = Math.max(this.#next, this.#line.length - count);
    for (const delivery of this.#line.splice(from)) this.#release(delivery);
  }

  #handBack(delivery: Delivery, thrown: unknown): void {
    const [queue, receipt] = [this.queue, delivery.message];
    try {
      if (thrown instanceof Snooze) {
        const { when, payload } = thrown;
        const snooze = {
          delayMs: typeof when === "number" ? Math.max(convert.millis("the snooze", when), 0) : 0,
          atMs: typeof when === "number" ? 0 : convert.unixMillis("the snooze", when),
          payload: payload === undefined ? undefined : convert.bytes(payload),
        };
        return this.#answer("snoozes", { queue, receipt, ...snooze }, delivery);
      }
      const reason = thrown instanceof Error ? thrown.message || thrown.name : inspect(thrown);
      const nack = {
        reason: String(reason).slice(0, 1024), // the server keeps no more
        // Zero would ask for the backoff.
        retryAfterMs: thrown instanceof RetryAfter ? Math.max(convert.millis("delayMs", thrown.delayMs), 1) : 0,
        giveUp: thrown instanceof GiveUp,
      };
      this.#answer("nacks", { queue, receipt, ...nack }, delivery);
    } catch (refusal) {
      this.#handBack(delivery, refusal);
    }
  }

  #answer<L extends List>(list: L, item: Item<L>, delivery: Delivery): void {
    const call = Call.of(list, item, (answer: Answer<L> | TimerdError) => {
      this.#answers.delete(call);
      if (list === "acks") this.#held.delete(delivery.key);
      if (answer instanceof TimerdError) {
        if (list === "snoozes" && /_FULL|INVALID_ARGUMENT|REQUEST_TOO_LARGE/.test(answer.reason)) {
          return this.#handBack(delivery, answer); // a failed attempt, with the refusal as its reason
        }
        this.#loseAnswers(answer);
        this.drain(answer);
      }
      this.#maybeEnd();
      if (this.#maxFirings && this.#accepting && this.#quota + this.#held.size + this.#answers.size === 0) {
        this.#rpc?.cancel(); // it has sent its quota, but some of that was released
        this.#rpc = undefined;
      }
    });
    this.#answers.add(call);
    this.pipe.submit(call);
  }

  #loseAnswers(why: Error): void {
    if (this.allAnswered) {
      this.logger.warn(`timerd: gave up answering firings of ${inspect(this.queue)}, which may come again: ${why.message}`);
    }
    this.allAnswered = false;
  }

  #extend(draining = false): void {
    const { queue, consumer } = this.#request;
    for (const delivery of this.#held.values()) {
      if (delivery.stage === "acking" || (delivery.extending && !draining)) continue;
      const receipt = delivery.message;
      const request = { queue, receipts: [receipt], consumer, draining: !this.#accepting };
      const call = Call.of("extends", request, (answer) => {
        this.#extends.delete(call);
        delivery.extending = false;
        if (answer instanceof TimerdError) return this.drain(answer);
        if (delivery.message !== receipt) return; // a redelivery has replaced it
        // A handler whose firing is only stale runs on, and it may yet be revoked.
        if (answer.revoked.length > 0) {
          this.#abort(delivery, "the firing went to another consumer, or was force-stopped or purged");
        }
        if (answer.stale.length > 0 && delivery.stage === "waiting") {
          this.#line.splice(this.#line.indexOf(delivery, this.#next), 1);
          this.#release(delivery);
        }
      });
      delivery.extending = true;
      this.#extends.add(call);
      this.pipe.submit(call);
    }
  }
}
