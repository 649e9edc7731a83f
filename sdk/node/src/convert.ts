// Between JavaScript's values and the API's messages. Only what cannot be encoded faithfully
// is refused here. The rest is the server's to judge.

import { types } from "node:util";
import { invalid } from "./errors.js";
import * as pb from "./gen/timerd/v1/timerd.js";
import type * as t from "./types.js";

// In the order of their numbers, which start at 1.
const states = ["pending", "ready", "in_flight", "dead", "ended"] as const;
const outcomes = ["in_time", "too_late", "not_found"] as const;
const priorities = ["immediate", "high", "normal", "low", "idle"] as const;
const ifExists = ["keep", "replace", "update", "once"] as const;
const endings = ["acked", "stopped", "purged"] as const;

/** Returns a check that an object has only these keys, so that a misspelt delay is not read as none. */
export function only(names: string): (object: object) => void {
  const known = new Set(names.split(" "));
  return (object) => {
    for (const name in object) {
      if (!known.has(name)) throw invalid(`there is no option ${name}; there are ${[...known].join(", ")}`);
    }
  };
}

const optionNames =
  "priority everyMs everyDays everyMonths cron timeZone notBefore until maxTicks jitterMs maxAttempts maxDelayMs graceMs";
const optionSet = new Set(optionNames.split(" "));
const checkSchedule = only(`queue id delayMs at payload headers ifExists ${optionNames}`);
const checkReschedule = only("queue id delayMs at ifGeneration keepPhase");
const checkStop = only("queue id ifGeneration force");
const checkSettings = only("rate burst maxInFlight maxAttempts minBackoffMs maxBackoffMs keepEndedMs webhook");
const checkWebhook = only(
  "url secret rotateSecret raw timeoutMs headers concurrency redacted off previousSecret previousSecretUntil",
);

function enumNumber<N extends number>(field: string, names: readonly string[], name: string | undefined): N {
  const number = name === undefined ? 0 : names.indexOf(name) + 1;
  if (name !== undefined && !number) throw invalid(`${field} is ${name}, which is not one of ${names.join(", ")}`);
  return number as N;
}

/** A lone surrogate would be replaced in silence, and two ids would become one. */
export function text(field: string, value = ""): string {
  if (typeof value !== "string" || !value.isWellFormed()) throw invalid(`${field} is not a well-formed string`);
  return value;
}

export function count(field: string, value = 0): number {
  if (value >>> 0 !== value) throw invalid(`${field} is ${value}; it must be a whole number from 0 to 4294967295`);
  return value;
}

/** Rounds away from zero: up so that nothing is early, and down so that a negative period is still refused. */
export function millis(field: string, ms = 0): number {
  const whole = ms > 0 ? Math.ceil(ms) : Math.floor(ms);
  if (typeof ms !== "number" || !Number.isSafeInteger(whole)) {
    throw invalid(`${field} is ${ms}; it must be a finite number of milliseconds`);
  }
  return whole;
}

export function unixMillis(field: string, date: Date | undefined): number {
  if (date === undefined) return 0;
  if (!types.isDate(date) || Number.isNaN(date.getTime())) throw invalid(`${field} is not a valid Date`);
  return date.getTime() || 1; // zero would mean "not set"
}

const nothing = new Uint8Array();

export function bytes(payload: Uint8Array | string = nothing): Uint8Array {
  if (typeof payload === "string") return Buffer.from(payload);
  if (!types.isUint8Array(payload)) throw invalid("payload is neither a string nor a Uint8Array; try JSON.stringify");
  return payload;
}

function headers(given: Record<string, string> = {}): Record<string, string> {
  if (Symbol.iterator in given) throw invalid("headers is not a plain object; try Object.fromEntries");
  for (const key in given) text(`header ${text("a header's name", key)}`, given[key]);
  return given;
}

function generation(value = 0n): string {
  if (typeof value !== "bigint" || BigInt.asUintN(64, value) !== value) {
    throw invalid(`ifGeneration is ${value}; it must be a generation, which is a bigint`);
  }
  return String(value);
}

export const date = (ms: number) => (ms ? new Date(ms) : undefined);
export const buffer = (view: Uint8Array) => Buffer.from(view); // a copy, so that it does not pin its whole response

function options(o: t.Options): pb.Options {
  return {
    priority: enumNumber("priority", priorities, o.priority),
    everyMs: millis("everyMs", o.everyMs),
    everyDays: count("everyDays", o.everyDays),
    everyMonths: count("everyMonths", o.everyMonths),
    cron: text("cron", o.cron),
    timeZone: text("timeZone", o.timeZone),
    notBeforeMs: unixMillis("notBefore", o.notBefore),
    untilMs: unixMillis("until", o.until),
    maxTicks: count("maxTicks", o.maxTicks),
    jitterMs: millis("jitterMs", o.jitterMs),
    maxAttempts: count("maxAttempts", o.maxAttempts),
    maxDelayMs: millis("maxDelayMs", o.maxDelayMs),
    graceMs: millis("graceMs", o.graceMs),
  };
}

function hasOptions(s: t.Schedule): boolean {
  for (const name in s) if (optionSet.has(name)) return true;
  return false;
}

export function scheduleRequest(s: t.Schedule, inject?: t.ClientOptions["inject"]): pb.ScheduleRequest {
  checkSchedule(s);
  const repeats = s.everyMs || s.cron || s.everyDays || s.everyMonths;
  const injected = {};
  inject?.(injected);
  return {
    queue: text("queue", s.queue),
    id: text("id", s.id),
    delayMs: s.delayMs === undefined && (s.at || repeats) ? undefined : millis("delayMs", s.delayMs),
    atMs: unixMillis("at", s.at),
    payload: bytes(s.payload),
    ifExists: enumNumber("ifExists", ifExists, s.ifExists),
    options: hasOptions(s) ? options(s) : undefined,
    headers: inject ? { ...headers(injected), ...headers(s.headers) } : headers(s.headers),
  };
}

export function rescheduleRequest(r: t.Reschedule): pb.RescheduleRequest {
  checkReschedule(r);
  return {
    queue: text("queue", r.queue),
    id: text("id", r.id),
    delayMs: r.delayMs === undefined && r.at ? undefined : millis("delayMs", r.delayMs),
    atMs: unixMillis("at", r.at),
    ifGeneration: generation(r.ifGeneration),
    keepPhase: r.keepPhase ?? false,
  };
}

export function stopRequest(s: t.Stop): pb.StopRequest {
  checkStop(s);
  const ifGeneration = generation(s.ifGeneration);
  return { queue: text("queue", s.queue), id: text("id", s.id), ifGeneration, force: s.force ?? false };
}

export function restoreRequest(timer: t.Timer): pb.Timer {
  return pb.Timer.create({
    ...timer,
    queue: text("queue", timer.queue),
    id: text("id", timer.id),
    generation: generation(timer.generation),
    state: enumNumber<pb.State>("state", states, timer.state),
    ending: enumNumber<pb.Ending>("ending", endings, timer.ending),
    payload: bytes(timer.payload),
    options: options(timer.options),
    deadlineMs: unixMillis("deadline", timer.deadline),
    lastFailedMs: unixMillis("lastFailed", timer.lastFailed),
    tickMs: unixMillis("tick", timer.tick),
    lastSuccessMs: unixMillis("lastSuccess", timer.lastSuccess),
    anchorMs: unixMillis("anchor", timer.anchor),
    endedMs: unixMillis("ended", timer.ended),
  });
}

export function filter(f: t.Filter): pb.Filter {
  return {
    idPrefix: text("idPrefix", f.idPrefix),
    state: enumNumber("state", states, f.state),
    dueBeforeMs: unixMillis("dueBefore", f.dueBefore),
  };
}

export function configureRequest(queue: string, change: t.SettingsChange): pb.ConfigureRequest {
  checkSettings(change);
  const { webhook, rate, ...numbers } = change;
  const settings: pb.QueueSettings = { rate: rate ?? undefined, webhook: undefined };
  for (const [name, value] of Object.entries(numbers)) {
    if (value != null) settings[name as keyof typeof numbers] = (name.endsWith("Ms") ? millis : count)(name, value);
  }
  if (webhook) {
    checkWebhook(webhook);
    settings.webhook = pb.Webhook.create({
      ...webhook,
      timeoutMs: webhook.timeoutMs && millis("timeoutMs", webhook.timeoutMs),
      concurrency: webhook.concurrency && count("concurrency", webhook.concurrency),
      headers: headers(webhook.headers),
      previousSecretUntilMs: unixMillis("previousSecretUntil", webhook.previousSecretUntil),
    });
  }
  const clear = Object.entries(change)
    .filter(([, value]) => value === null)
    .map(([name]) => name.replace(/[A-Z]/g, (capital) => `_${capital.toLowerCase()}`));
  return { queue: text("queue", queue), settings, clear };
}

export const scheduled = (r: pb.ScheduleResponse): t.Result => ({
  outcome: outcomes[r.previous - 1]!,
  generation: BigInt(r.generation),
  deadline: date(r.deadlineMs),
  state: states[r.state - 1],
  stopped: r.stopped,
});

export const rescheduled = (r: pb.RescheduleResponse): t.Result => ({
  outcome: outcomes[r.outcome - 1]!,
  generation: BigInt(r.generation),
  deadline: date(r.deadlineMs),
});

export const stopped = (r: pb.StopResponse): t.Result => ({ outcome: outcomes[r.outcome - 1]!, generation: 0n });

function without<T extends object>(object: T, unset: (value: unknown) => boolean): Partial<T> {
  return Object.fromEntries(Object.entries(object).filter(([, value]) => !unset(value))) as Partial<T>;
}

export function timer(message: pb.Timer): t.Timer {
  const { deadlineMs, lastFailedMs, tickMs, lastSuccessMs, anchorMs, endedMs, ...same } = message;
  const { priority, notBeforeMs, untilMs, ...rest } = message.options ?? pb.Options.create();
  const options = { ...rest, priority: priorities[priority - 1], notBefore: date(notBeforeMs), until: date(untilMs) };
  return {
    ...same,
    generation: BigInt(message.generation),
    state: states[message.state - 1]!,
    ending: endings[message.ending - 1],
    payload: buffer(message.payload),
    options: without(options, (value) => !value),
    deadline: new Date(deadlineMs),
    lastFailed: date(lastFailedMs),
    tick: date(tickMs),
    lastSuccess: date(lastSuccessMs),
    anchor: date(anchorMs),
    ended: date(endedMs),
  };
}

export function settings(message = pb.QueueSettings.create()): t.Settings {
  const settings: t.Settings = without({ ...message, webhook: undefined }, (value) => value === undefined);
  if (message.webhook) {
    const { previousSecretUntilMs, ...same } = message.webhook;
    settings.webhook = { ...same, previousSecretUntil: date(previousSecretUntilMs) };
  }
  return settings;
}
