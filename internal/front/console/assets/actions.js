// Changes to timers and queues. A change to one timer names the generation that was on show,
// so it is refused if someone else has changed that timer since.
import { callQueue, callTimer, listSome } from "./api.js";
import { relative, now, timestamp, zone } from "./clock.js";
import { ask, attempt, field, fields, paragraph, toast } from "./dialog.js";
import { html } from "./dom.js";
import { count, plural } from "./format.js";
import { refresh } from "./live.js";
import { name } from "./text.js";

const mostRetried = 100_000;
const retryBatch = 500;

const named = (text) => html("b", {}, name(text));
const repeats = (t) => t.every || t.cron || t.every_days || t.every_months;

export function dueAt(deadline) {
  const ms = Date.parse(deadline);
  return `due ${timestamp(ms)}, ${relative(ms - now())}`;
}

async function reschedule(t, change) {
  const result = await callTimer("PATCH", t, { body: { ...change, if_generation: t.generation } });
  if (result.outcome === "not_found") throw new Error("This timer has ended or was stopped, so nothing was changed.");
  return result;
}

export function runNow(t) {
  const isDead = t.state === "dead";
  ask({
    title: isDead ? "Retry 1 timer?" : "Run 1 timer now?",
    body: paragraph(named(t.id), isDead ? " becomes due at once, with fresh attempts."
      : repeats(t) ? " runs once now, and keeps its ticks." : " becomes due at once, and does not fire again at its deadline."),
    verb: isDead ? "Retry" : "Run now",
    async act() {
      await reschedule(t, isDead ? { in: "0s" } : { keep_phase: true });
      return "It is due now.";
    },
  });
}

export function move(t) {
  ask({
    title: "Move 1 timer",
    body: [
      paragraph(named(t.id), ` is ${dueAt(t.deadline)}.`,
        t.state === "in_flight" && " A consumer has it now, and it will fire again.",
        repeats(t) && !t.cron && " Its later ticks move with it."),
      fields(field("In", "in", { placeholder: "2h" }), field(`Or at (${zone()})`, "at", { placeholder: "tomorrow 09:00" })),
    ],
    verb: "Move",
    async act(values) {
      const [delay, at] = [values.in.trim(), values.at.trim()];
      if (!delay === !at) throw new Error("Fill in one of the two.");
      const { deadline, outcome } = await reschedule(t, delay ? { in: delay } : { at, time_zone: zone() });
      return `Moved: it is ${dueAt(deadline)}.${outcome === "too_late" ? " It had already been sent once." : ""}`;
    },
  });
}

const stopOutcomes = {
  in_time: "Stopped in time: it will not fire.",
  too_late: "Too late: it was already sent. It ends once a consumer has handled it.",
  not_found: "It had already ended.",
};

// Stop leaves a firing that was already sent to be retried. Dropping removes that too.
export function stop(t) {
  const force = t.state === "dead" || t.stopped;
  const verb = force ? "Drop" : "Stop";
  ask({
    title: `${verb} 1 timer?`,
    body: paragraph(named(t.id), force ? " is removed with its payload, and is not retried." : " is removed with its payload, unless it has already been sent.", " This cannot be undone."),
    verb, danger: true,
    async act() {
      const { outcome } = await callTimer("DELETE", t, { query: { force, if_generation: t.generation } });
      return force && outcome !== "not_found" ? "Dropped." : stopOutcomes[outcome];
    },
  });
}

export function setPaused({ queue }, paused) {
  attempt(async () => {
    await callQueue("PATCH", queue, "", { body: { paused } });
    refresh();
    return paused ? "Paused. Timers that come due wait until you resume it." : "Resumed.";
  });
}

const scope = (queue, prefix) => [" in ", named(queue), prefix && [" whose id starts with ", named(prefix)]];

export function purge(queue, { state, prefix }) {
  const filter = state || prefix ? { state: state || undefined, prefix } : { all: true };
  const remove = async (dryRun) => (await callQueue("POST", queue, "/purge", { body: { ...filter, dry_run: dryRun } })).removed;
  const verb = state === "dead" ? "Drop" : "Purge";
  const noun = `${state.replace("_", "-")} timer`.trim();
  toast("Counting…");
  attempt(async () => {
    const n = await remove(true);
    if (!n) return "No timer matches.";
    ask({
      title: `${verb} ${plural(n, noun)}?`,
      body: paragraph(`This removes every ${noun}`, scope(queue, prefix), ", and any that join them before you confirm. It cannot be undone."),
      verb: `${verb} ${count(n)}`, danger: true,
      act: async () => `Removed ${plural(await remove(false), "timer")}.`,
    });
  });
}

// Only the timers that were counted are retried, so one that dies again meanwhile is not retried twice.
export function retryDead(queue, prefix) {
  toast("Counting…");
  attempt(async () => {
    const { timers, complete } = await listSome(queue, { state: "dead", prefix }, { enough: mostRetried });
    if (timers.length === 0) return "No timer matches.";
    ask({
      title: `Retry ${plural(timers.length, "dead timer")}?`,
      body: paragraph("Each dead timer", scope(queue, prefix), " becomes due at once, with fresh attempts.",
        !complete && ` There may be more than these ${count(mostRetried)}; retry again for the rest.`),
      verb: `Retry ${count(timers.length)}`,
      act: () => retry(queue, timers),
    });
  });
}

async function retry(queue, timers) {
  let retried = 0;
  let refusal;
  for (let i = 0; i < timers.length; i += retryBatch) {
    const body = timers.slice(i, i + retryBatch).map((t) => ({ id: t.id, in: "0s", if_generation: t.generation }));
    const { results } = await callQueue("PATCH", queue, "/timers", { body });
    retried += results.filter((result) => !result.error && result.outcome !== "not_found").length;
    refusal ??= results.find((result) => result.error)?.error.detail;
  }
  const left = timers.length - retried;
  return `Retried ${plural(retried, "timer")}.${left ? ` Not the other ${count(left)}: ${refusal ?? "they had ended."}` : ""}`;
}
