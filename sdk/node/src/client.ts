import { setTimeout as sleep } from "node:timers/promises";
import { asBuffer, Backoff, Dialer, service } from "./connection.js";
import { Consumer } from "./consumer.js";
import * as convert from "./convert.js";
import { aborted, BulkError, closed, invalid, resendable, TimerdError, unknownOutcome } from "./errors.js";
import * as pb from "./gen/timerd/v1/timerd.js";
import { type Answer, Call, type Item, type List, Pipe, type Stream } from "./pipe.js";
import type * as t from "./types.js";

const bulkWindow = 4000; // items of one call that are under way at once, which leaves room for other callers

const checkOptions = convert.only("tls token plaintextToken retryForMs inject aroundHandler logger");
const checkList = convert.only("signal idPrefix state dueBefore byDeadline omitPayloads");
const checkPurge = convert.only("signal idPrefix state dueBefore all dryRun");

/** How one kind of change travels in a batch. */
interface Change<T, L extends List> {
  list: L;
  request(item: T): Item<L>;
  result(answer: Answer<L>): t.Result;
}

const reschedules = { list: "reschedules", request: convert.rescheduleRequest, result: convert.rescheduled } as const;
const stops = { list: "stops", request: convert.stopRequest, result: convert.stopped } as const;
const restores = { list: "restores", request: convert.restoreRequest, result: convert.scheduled } as const;

/** A connection to a timerd server or cluster. Share one: concurrent calls travel together. */
export class Client {
  readonly #options: t.ClientOptions;
  readonly #pipe: Pipe;
  readonly #schedules: Change<t.Schedule, "schedules">;
  readonly #consumers = new Set<Consumer>();
  #closing = false;

  /** @param addresses is one host:port, or several as an array or with commas. It connects on first use. */
  constructor(addresses: string | readonly string[] = "127.0.0.1:7070", options: t.ClientOptions = {}) {
    checkOptions(options);
    this.#options = options;
    this.#pipe = new Pipe(new Dialer(addresses, options), options.retryForMs ?? 15_000);
    const request = (s: t.Schedule) => convert.scheduleRequest(s, options.inject);
    this.#schedules = { list: "schedules", request, result: convert.scheduled };
  }

  /** Drains this client's consumers, and disconnects. Calls that still await an answer fail. */
  async close(): Promise<void> {
    this.#closing = true;
    const consumers = [...this.#consumers];
    for (const consumer of consumers) consumer.drain();
    await Promise.all(consumers.map((consumer) => consumer.endedOrOverdue));
    this.#pipe.close();
  }

  /** Resolves once a server answers, so that a wrong address, certificate or token fails at start-up. */
  ping({ signal }: t.CallOptions = {}): Promise<void> {
    return new Promise((resolve, reject) => {
      const done = (error?: TimerdError) => (stopListening(), error ? reject(error) : resolve());
      const stopListening = this.#submit([Call.ping(done)], signal);
    });
  }

  /** Creates a timer, and resolves once it would survive a crash. */
  schedule(timer: t.Schedule, options?: t.CallOptions): Promise<t.Result> {
    return this.#one(this.#schedules, timer, options?.signal);
  }

  /** Moves a timer's deadline, and revives a dead one. A missing or stopped timer is the outcome "not_found". */
  reschedule(timer: t.Reschedule, options?: t.CallOptions): Promise<t.Result> {
    return this.#one(reschedules, timer, options?.signal);
  }

  /** Cancels a timer. "in_time": nothing is delivered. "too_late": its firing is delivered, and then it ends. */
  async stop(timer: t.Stop, options?: t.CallOptions): Promise<t.Outcome> {
    return (await this.#one(stops, timer, options?.signal)).outcome;
  }

  /** Each item succeeds or fails alone, in any order. If any fails, this rejects with a BulkError. */
  scheduleMany(timers: Iterable<t.Schedule>, options?: t.CallOptions): Promise<t.Result[]> {
    return this.#many(this.#schedules, timers, options?.signal);
  }

  rescheduleMany(timers: Iterable<t.Reschedule>, options?: t.CallOptions): Promise<t.Result[]> {
    return this.#many(reschedules, timers, options?.signal);
  }

  stopMany(timers: Iterable<t.Stop>, options?: t.CallOptions): Promise<t.Result[]> {
    return this.#many(stops, timers, options?.signal);
  }

  /** Re-creates listed timers with their state, as scheduleMany does. One that exists is kept. */
  restore(timers: Iterable<t.Timer>, options?: t.CallOptions): Promise<t.Result[]> {
    return this.#many(restores, timers, options?.signal);
  }

  /** Returns one timer and up to five of its next ticks, or rejects with NOT_FOUND. */
  async get({ queue, id }: t.Name, { signal }: t.CallOptions = {}): Promise<t.Timer & { nextTicks: Date[] }> {
    const request = pb.GetRequest.encode({ queue: convert.text("queue", queue), id: convert.text("id", id) });
    const { timer, nextTicksMs } = pb.GetResponse.decode(await this.#unary("Get", request, "reads", signal));
    return { ...convert.timer(timer!), nextTicks: nextTicksMs.map((ms) => new Date(ms)) };
  }

  /** Returns the ticks that schedule would give a timer, and schedules nothing. */
  async preview(timer: t.Schedule, { count, signal }: t.CallOptions & { count?: number } = {}): Promise<Date[]> {
    const schedule = convert.scheduleRequest(timer);
    const request = pb.PreviewRequest.encode({ schedule, count: convert.count("count", count) });
    const { ticksMs } = pb.PreviewResponse.decode(await this.#unary("Preview", request, "reads", signal));
    return ticksMs.map((ms) => new Date(ms));
  }

  /** Yields a queue's timers, fetching pages as it goes. */
  async *list(queue: string, options: t.ListOptions = {}): AsyncGenerator<t.Timer, void> {
    checkList(options);
    const filter = convert.filter(options);
    // Pages start small, for the loop that wants only a few.
    const request = pb.ListRequest.create({ ...options, queue: convert.text("queue", queue), filter, pageSize: 128 });
    do {
      const wire = await this.#unary("List", pb.ListRequest.encode(request), "reads", options.signal);
      const page = pb.ListResponse.decode(wire);
      yield* page.timers.map(convert.timer);
      request.pageToken = page.nextPageToken;
      request.pageSize = Math.min(2 * request.pageSize, 4096);
    } while (request.pageToken);
  }

  /** Removes the timers that match, in any state, and returns how many. */
  async purge(queue: string, options: t.PurgeOptions): Promise<number> {
    checkPurge(options);
    const filter = convert.filter(options);
    const request = pb.PurgeRequest.create({ ...options, queue: convert.text("queue", queue), filter });
    const effect = request.dryRun ? "reads" : "writes";
    const wire = await this.#unary("Purge", pb.PurgeRequest.encode(request), effect, options.signal);
    return pb.PurgeResponse.decode(wire).removed;
  }

  /** Holds back a queue's firings, across restarts, until resume. */
  pause(queue: string, options?: t.CallOptions): Promise<void> {
    return this.#setPaused(queue, true, options?.signal);
  }

  resume(queue: string, options?: t.CallOptions): Promise<void> {
    return this.#setPaused(queue, false, options?.signal);
  }

  /** Changes the settings that are given, and returns them all. Null returns one to its default. */
  async configure(queue: string, change: t.SettingsChange, { signal }: t.CallOptions = {}): Promise<t.Settings> {
    const request = pb.ConfigureRequest.encode(convert.configureRequest(queue, change));
    const { settings } = pb.ConfigureResponse.decode(await this.#unary("Configure", request, "writes", signal));
    return convert.settings(settings);
  }

  async stats({ signal }: t.CallOptions = {}): Promise<t.Stats> {
    const stats = pb.StatsResponse.decode(await this.#unary("Stats", pb.StatsRequest.encode({}), "reads", signal));
    return { ...stats, queues: stats.queues.map((q) => ({ ...q, settings: convert.settings(q.settings) })) };
  }

  /**
   * Calls handler for each firing, and resolves once it has drained: after the signal is aborted or the
   * client is closed. It rejects only for what retrying cannot mend, such as a bad token.
   */
  async consume(queue: string, handler: t.Handler, options: t.ConsumeOptions = {}): Promise<void> {
    if (typeof handler !== "function") throw invalid("the handler is not a function");
    const around = this.#options.aroundHandler;
    await this.#consume(queue, around ? (firing) => around(firing, () => handler(firing)) : handler, options);
  }

  /** Returns one timer's firing once its ack is confirmed. The timer need not exist yet. */
  async wait({ queue, id }: t.Name, { signal }: t.CallOptions = {}): Promise<t.Firing> {
    if (!id) throw invalid("id is required");
    let fired: t.Firing | undefined;
    const options = { id, signal, concurrency: 1, maxFirings: 1, drainTimeoutMs: 0 };
    const consumer = await this.#consume(queue, (firing) => (fired = firing), options);
    if (!fired) throw signal?.aborted ? aborted(signal, false) : closed();
    if (!consumer.allAnswered) throw unknownOutcome("the timer fired, and its ack was not confirmed");
    return fired;
  }

  async #consume(queue: string, handler: t.Handler, options: t.ConsumeOptions): Promise<Consumer> {
    if (this.#closing) throw closed();
    const consumer = new Consumer(this.#pipe, this.#options.logger ?? console, queue, handler, options);
    const stopListening = onAbort(options.signal, () => consumer.drain());
    this.#consumers.add(consumer);
    await consumer.ended;
    this.#consumers.delete(consumer);
    stopListening();
    if (consumer.failure && consumer.failure.reason !== "CLOSED") throw consumer.failure;
    return consumer;
  }

  /** Returns a function to call once the calls are finished. */
  #submit(calls: Call[], signal?: AbortSignal): () => void {
    if (!signal?.aborted) for (const call of calls) this.#pipe.submit(call);
    return onAbort(signal, (aborted) => calls.forEach((call) => call.abort(aborted)));
  }

  #one<T, L extends List>(change: Change<T, L>, item: T, signal?: AbortSignal): Promise<t.Result> {
    return new Promise((resolve, reject) => {
      const call = Call.of(change.list, change.request(item), (answer) => {
        stopListening();
        if (answer instanceof TimerdError) reject(answer);
        else resolve(change.result(answer));
      });
      const stopListening = this.#submit([call], signal);
    });
  }

  async #many<T, L extends List>(change: Change<T, L>, items: Iterable<T>, signal?: AbortSignal): Promise<t.Result[]> {
    const all = [...items];
    const results: (t.Result | TimerdError)[] = [];
    while (results.length < all.length) {
      const window = await this.#window(change, all.slice(results.length, results.length + bulkWindow), signal);
      results.push(...window);
      if (window.every((result) => result instanceof TimerdError && resendable(result))) {
        while (results.length < all.length) results.push(window[0]!); // the rest would wait as long, in vain
      }
    }
    if (results.some((result) => result instanceof TimerdError)) throw new BulkError(results);
    return results as t.Result[];
  }

  async #window<T, L extends List>(change: Change<T, L>, items: T[], signal?: AbortSignal) {
    const calls: Call[] = [];
    const results = items.map(
      (item) =>
        new Promise<t.Result | TimerdError>((resolve) => {
          const notify = (answer: Answer<L> | TimerdError) =>
            resolve(answer instanceof TimerdError ? answer : change.result(answer));
          try {
            calls.push(Call.of(change.list, change.request(item), notify));
          } catch (error) {
            resolve(error instanceof TimerdError ? error : invalid(String(error)));
          }
        }),
    );
    return Promise.all(results).finally(this.#submit(calls, signal));
  }

  async #setPaused(queue: string, paused: boolean, signal?: AbortSignal): Promise<void> {
    const request = pb.PauseRequest.encode({ queue: convert.text("queue", queue), paused });
    await this.#unary("Pause", request, "writes", signal);
  }

  /** Makes one of the calls that Batch does not carry, on the connection of the pipe's stream. */
  async #unary(method: string, request: { finish(): Uint8Array }, effect: Effect, signal?: AbortSignal) {
    const [wire, backoff, ends] = [request.finish(), new Backoff(), performance.now() + this.#pipe.retryForMs];
    for (;;) {
      while (!this.#pipe.stream) await this.ping({ signal });
      if (signal?.aborted) throw aborted(signal, false);
      const stream = this.#pipe.stream;
      const answer = await this.#unaryOnce(stream, method, wire, effect, signal);
      if (!(answer instanceof TimerdError)) return answer;
      if (!resendable(answer) || performance.now() >= ends) throw answer;
      this.#pipe.retire(stream);
      await sleep(backoff.next());
    }
  }

  #unaryOnce({ connection }: Stream, method: string, wire: Uint8Array, effect: Effect, signal?: AbortSignal) {
    const metadata = this.#pipe.dialer.metadata.clone();
    return new Promise<Buffer | TimerdError>((resolve) => {
      const rpc = connection.makeUnaryRequest(service + method, asBuffer, (b) => b, wire, metadata, (failure, reply) => {
        stopListening();
        if (!failure) return resolve(reply!);
        if (signal?.aborted) return resolve(aborted(signal, effect === "writes"));
        const error = connection.explain(failure);
        // gRPC has no other way to say that a call never left.
        const neverLeft = /^(No connection established|Channel closed before call started)/.test(failure.details);
        if (effect === "writes" && error.reason === "UNREACHABLE" && !neverLeft) resolve(unknownOutcome(error.message));
        else if (effect === "reads" && error.reason === "OUTCOME_UNKNOWN") resolve(notServing(error));
        else resolve(error);
      });
      const stopListening = onAbort(signal, () => rpc.cancel());
    });
  }
}

/** Whether a call is harmless to send twice. */
type Effect = "reads" | "writes";

const notServing = ({ message }: TimerdError) => new TimerdError("NOT_SERVING", message);
const nothing = () => {};

/** Calls listener, never before returning, once the signal is aborted. It returns what cancels that. */
function onAbort(signal: AbortSignal | undefined, listener: (signal: AbortSignal) => void): () => void {
  if (!signal) return nothing;
  const heard = () => listener(signal);
  if (signal.aborted) queueMicrotask(heard);
  else signal.addEventListener("abort", heard, { once: true });
  return () => signal.removeEventListener("abort", heard);
}
