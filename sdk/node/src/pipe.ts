// Merges calls onto one Batch stream, and resends those that were not applied.

import { setTimeout as sleep } from "node:timers/promises";
import { BinaryWriter } from "@bufbuild/protobuf/wire";
import * as grpc from "@grpc/grpc-js";
import { asBuffer, Backoff, type Connection, type Dialer, readAll, service } from "./connection.js";
import { aborted, closed, invalid, type Reason, resendable, temporary, TimerdError, unknownOutcome } from "./errors.js";
import * as pb from "./gen/timerd/v1/timerd.js";

// Merging more than this gains nothing, and keeps a small call waiting behind large ones.
const mergeItems = 1000;
const mergeBytes = 256 << 10;
const maxItemBytes = (4 << 20) - 8;
const maxUnanswered = 8; // under the depth at which a server pushes back
const stuckAfterMs = 1000; // a node that refuses for longer may be the one that has lost its database

export type List = Exclude<keyof pb.BatchRequest, "caller">;
export type Item<L extends List> = pb.BatchRequest[L][number];
export type Answer<L extends List> = pb.BatchResponse[L][number];

/** Each list's field number, and the codec of its items. */
const lists: { [L in List]: [number, pb.MessageFns<Item<L>>] } = {
  schedules: [1, pb.ScheduleRequest],
  reschedules: [2, pb.RescheduleRequest],
  stops: [3, pb.StopRequest],
  acks: [4, pb.AckRequest],
  nacks: [5, pb.NackRequest],
  snoozes: [6, pb.SnoozeRequest],
  extends: [7, pb.ExtendRequest],
  restores: [8, pb.Timer],
  releases: [9, pb.ReleaseRequest],
};
const consumersLists = new Set(["acks", "nacks", "snoozes", "extends", "releases"]);

let writer = new BinaryWriter();

/** One item of one of BatchRequest's lists. A ping is no item, and is answered with its request. */
export class Call {
  sent = false;
  done = false; // it is answered or abandoned, and will not be sent
  expires = 0; // set by its first refusal

  private constructor(
    readonly list: List | "ping",
    readonly wire: Uint8Array,
    private readonly notify: (answer: never) => void,
  ) {}

  static ping(notify: (error?: TimerdError) => void): Call {
    return new Call("ping", new Uint8Array(), notify);
  }

  /** Throws for an item that would end the stream for every caller. */
  static of<L extends List>(list: L, item: Item<L>, notify: (answer: Answer<L> | TimerdError) => void): Call {
    const [number, codec] = lists[list];
    let wire;
    try {
      wire = codec.encode(item, writer.uint32((number << 3) | 2).fork()).join().finish();
    } catch (error) {
      writer = new BinaryWriter();
      throw invalid(String(error));
    }
    if (wire.length > maxItemBytes) {
      writer = new BinaryWriter(); // which would keep its large buffer
      throw new TimerdError("REQUEST_TOO_LARGE", `the request is ${wire.length} bytes; the limit is ${maxItemBytes}`);
    }
    return new Call(list, wire, notify);
  }

  finish(answer: unknown): void {
    if (!this.done) {
      this.done = true;
      this.notify(answer as never);
    }
  }

  abort(signal: AbortSignal): void {
    if (!this.done) this.finish(aborted(signal, this.sent && this.list !== "ping"));
  }
}

/** One Batch call, and its connection. */
export interface Stream {
  connection: Connection;
  rpc: grpc.ClientDuplexStream<Uint8Array, pb.BatchResponse>;
  unanswered: Call[][]; // the calls of each request, oldest first
  open: boolean; // it has answered its greeting, and still takes requests
  firstRefusal: number;
  lastRefusal: number;
}

export class Pipe {
  #waiting: Call[] = [];
  #refused: Call[] = []; // to be sent again after a pause
  #retryTimer?: NodeJS.Timeout;
  #backoff = new Backoff();
  #stream?: Stream;
  #running = false;
  #flushing = false;
  #closed = false;
  #limit = mergeItems; // lowered if the server takes less

  constructor(
    readonly dialer: Dialer,
    readonly retryForMs: number,
  ) {}

  /** The open stream, if there is one. */
  get stream(): Stream | undefined {
    return this.#stream?.open ? this.#stream : undefined;
  }

  submit(call: Call): void {
    if (this.#closed) return queueMicrotask(() => call.finish(closed()));
    this.#waiting.push(call);
    this.#flushSoon();
  }

  /** Starts to open the stream, if it is not open. */
  connect(): void {
    if (!this.#running && !this.#flushing) this.submit(Call.ping(() => {}));
  }

  /** Moves to the next node, once this one has answered what it was sent. */
  retire(stream: Stream): void {
    stream.open = false;
    if (stream.unanswered.length === 0) stream.rpc.cancel();
  }

  close(): void {
    this.#closed = true;
    this.#stream?.rpc.cancel();
    this.#failUnsent(closed());
  }

  /** Callers come in crowds, woken by one response. Waiting for the end of the loop's turn lets them all join. */
  #flushSoon(): void {
    if (this.#flushing) return;
    this.#flushing = true;
    setImmediate(() => {
      this.#flushing = false;
      this.#flush();
    });
  }

  #flush(): void {
    if (!this.#running) return void this.#run();
    const stream = this.stream;
    let next = 0;
    while (stream && next < this.#waiting.length && stream.unanswered.length < maxUnanswered) {
      const calls: Call[] = [];
      for (let size = 0; next < this.#waiting.length && calls.length < this.#limit; next++) {
        const call = this.#waiting[next]!;
        if (call.done) continue;
        if ((size += call.wire.length) > mergeBytes && calls.length > 0) break;
        call.sent = true;
        calls.push(call);
      }
      stream.unanswered.push(calls);
      stream.rpc.write(Buffer.concat(calls.map((call) => call.wire)));
    }
    this.#waiting.splice(0, next);
  }

  /** Opens one stream after another, for as long as there are calls. */
  async #run(): Promise<void> {
    this.#running = true;
    let error: TimerdError | undefined;
    for (let failures = 0; !this.#closed && [this.#waiting, this.#refused].flat().some((call) => !call.done); ) {
      const failure = await this.#serve();
      this.dialer.current++;
      // What a server said tells more than another's silence.
      if (!failure || !error || error.reason === "UNREACHABLE") error = failure;
      failures = failure ? failures + 1 : 0;
      if (error && failures >= this.dialer.addresses.length) {
        this.#failUnsent(error);
        [error, failures] = [undefined, 0];
        if (this.#refused.length > 0) await sleep(this.#backoff.next());
      }
    }
    this.#running = false;
  }

  /** Carries calls on one stream until it ends. It returns an error if the stream never opened. */
  async #serve(): Promise<TimerdError | undefined> {
    const connection = this.dialer.dial();
    if (connection instanceof TimerdError) return connection;
    const decode = (wire: Buffer) => pb.BatchResponse.decode(wire);
    const rpc = connection.makeBidiStreamRequest(`${service}Batch`, asBuffer, decode, this.dialer.metadata.clone());
    const stream: Stream = { connection, rpc, unanswered: [], open: false, firstRefusal: 0, lastRefusal: 0 };
    this.#stream = stream;

    // An empty request goes first. Otherwise a stream that a closing server never accepted
    // would look like one that broke with its calls applied.
    let greeted = false;
    rpc.write(new Uint8Array());
    const status = await readAll(rpc, (response: pb.BatchResponse) => {
      if (greeted) return this.#answer(stream, response);
      greeted = stream.open = true;
      this.#retryNow();
    });
    stream.open = false;
    connection.close(); // unary calls on it go on
    if (!greeted) return connection.explain(status);

    const error =
      status.code === grpc.status.ABORTED // a draining server answers all that it accepted
        ? connection.explain(status)
        : unknownOutcome(`the stream to ${connection.address} ended: ${status.details}`);
    for (const call of stream.unanswered.flat()) this.#fail(call, error);
    return undefined;
  }

  #answer(stream: Stream, response: pb.BatchResponse): void {
    const calls = stream.unanswered[0];
    const byList: Record<string, Call[]> = {};
    for (const call of calls ?? []) (byList[call.list] ??= []).push(call);
    const mismatch = ([list, items]: [string, Call[]]) =>
      list !== "ping" && response[list as List].length !== items.length;
    if (!calls || Object.entries(byList).some(mismatch)) return stream.rpc.cancel();
    stream.unanswered.shift();

    const failed = new Map(response.errors.map((error) => [byList[error.list]?.[error.index], error]));
    const tooMany: Call[] = [];
    for (const [list, items] of Object.entries(byList)) {
      items.forEach((call, index) => {
        const error = failed.size > 0 ? failed.get(call) : undefined;
        if (!error) {
          call.finish(list === "ping" ? undefined : response[list as List][index]);
        } else if (error.reason === "REQUEST_TOO_LARGE" && calls.length > 1 && !this.#closed) {
          this.#limit = Math.min(this.#limit, calls.length >> 1);
          call.sent = false;
          tooMany.push(call);
        } else {
          this.#fail(call, new TimerdError(error.reason as Reason, error.message));
        }
      });
    }
    this.#waiting.unshift(...tooMany);
    if (this.#refused.length === 0) this.#backoff.reset();
    const refused = response.errors.some((error) => error.reason === "NOT_SERVING");
    if (!stream.open || (refused && this.#stuck(stream))) this.retire(stream);
    if (this.#waiting.length > 0) this.#flushSoon();
  }

  /** Notes a refusal, and returns whether it is time to try another node. */
  #stuck(stream: Stream): boolean {
    const now = performance.now();
    if (!stream.lastRefusal || now - stream.lastRefusal > stuckAfterMs) stream.firstRefusal = now;
    stream.lastRefusal = now;
    return now - stream.firstRefusal > stuckAfterMs && this.dialer.addresses.length > 1;
  }

  /** Keeps the call for another try if that is safe and there is time. */
  #fail(call: Call, error: TimerdError): void {
    const now = performance.now();
    if (call.list === "ping" && error.reason === "OUTCOME_UNKNOWN") {
      error = new TimerdError("UNREACHABLE", "the connection ended");
    }
    if (resendable(error)) {
      call.sent = false;
      call.expires ||= now + this.retryForMs;
    }
    // A consumer's calls are harmless to repeat, and are tried until it abandons them.
    const again = consumersLists.has(call.list)
      ? temporary(error) && !(call.list === "snoozes" && error.reason.endsWith("_FULL"))
      : resendable(error) && now < call.expires;
    if (!again || call.done || this.#closed) return call.finish(error);
    this.#refused.push(call);
    if (this.stream) this.#retryTimer ??= setTimeout(() => this.#retryNow(), this.#backoff.next());
  }

  #retryNow(): void {
    this.#waiting = this.#takeUnsent();
    this.#flush();
  }

  #failUnsent(error: TimerdError): void {
    for (const call of this.#takeUnsent()) this.#fail(call, error);
  }

  #takeUnsent(): Call[] {
    const calls = this.#refused.concat(this.#waiting);
    clearTimeout(this.#retryTimer);
    [this.#refused, this.#waiting, this.#retryTimer] = [[], [], undefined];
    return calls;
  }
}
