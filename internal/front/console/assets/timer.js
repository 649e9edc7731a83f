// One timer in full, in a panel over its queue.
import { move, runNow, stop } from "./actions.js";
import { findTimer } from "./api.js";
import { $, html, update } from "./dom.js";
import { bytes, count, plural } from "./format.js";
import { live } from "./live.js";
import { button, controls, empty, moment, notice, quiet, tag } from "./parts.js";
import { adjust } from "./route.js";
import { name, payloadOf, prose } from "./text.js";

const tones = { pending: "blue", ready: "amber", in_flight: "green", dead: "red" };

export const stateTags = (t) => [
  tag(t.state === "ended" ? t.ending : t.state.replace("_", " "), tones[t.state]),
  t.stopped && t.state !== "ended" && tag("stopped", "violet"),
  t.ticks_given_up > 0 && tag(`${plural(t.ticks_given_up, "tick")} given up`, "amber"),
];

export function repetition(t) {
  if (t.every) return `every ${t.every}`;
  const every = (n, unit) => n && `every ${n === 1 ? unit : plural(n, unit)}`;
  const rule = t.cron || every(t.every_days, "day") || every(t.every_months, "month");
  return rule && `${rule} (${t.time_zone ?? "UTC"})`;
}

const panel = $("#timer");
let wanted = false;
panel.addEventListener("close", () => wanted && !panel.open && adjust({ timer: "" }));

// showTimer opens the panel on { queue, id }. With no timer, it closes and empties it.
export function showTimer(which, { may }) {
  const opening = which && !wanted;
  wanted = !!which;
  update(panel, which && contents(which, may));
  if (opening) panel.showModal();
  if (!wanted) panel.close();
}

function contents({ queue, id }, may) {
  const load = async (signal) => {
    const timer = await findTimer(queue, id, signal);
    return timer && { ...timer, content: payloadOf(timer) };
  };
  const { value: t, error } = live(["timer", queue, id], load);
  return [
    html("div", { class: "top" },
      html("div", {}, quiet("Timer in ", name(queue)), html("h2", { id: "timer-id", class: "id" }, name(id))),
      button("Close", () => panel.close())),
    error && notice("red", error.message),
    t === null && empty("There is no such timer. If there was one, it has ended, and the queue has no history of it."),
    t && [
      html("div", { class: "heading" }, html("span", { class: "tags" }, stateTags(t)), may("schedule") && t.state !== "ended" && actions(t)),
      t.state === "ended" ? ending(t) : [facts(t), failure(t), payload(t), headers(t), nextTicks(t)],
    ],
  ];
}

// A stopped timer can be neither moved nor run. Only a dead one can still be retried.
const actions = (t) => controls(
  (t.state === "dead" || (t.state === "pending" && !t.stopped)) && button(t.state === "dead" ? "Retry" : "Run now", () => runNow(t), "primary"),
  !t.stopped && button("Move", () => move(t)),
  button(t.state === "dead" || t.stopped ? "Drop" : "Stop", () => stop(t), "danger"));

const list = (pairs) => html("dl", { class: "facts" },
  pairs.filter(([, value]) => value).map(([label, value]) => [html("dt", {}, label), html("dd", {}, value)]));

const part = (title, aside, ...content) => html("section", {}, html("div", { class: "heading" }, html("h3", {}, title), aside), content);
const when = (time) => time && moment(time);
const outOf = (n = 0, limit) => (n || limit) && count(n) + (limit ? ` of ${count(limit)}` : "");

const facts = (t) => list([
  ["Deadline", when(t.deadline)],
  ["Tick", when(t.tick)],
  ["Repeats", repetition(t) && prose(repetition(t))],
  ["Not before", when(t.not_before)],
  ["Until", when(t.until)],
  ["Ticks", outOf(Number(t.ticks ?? 0), t.max_ticks)],
  ["Last success", when(t.last_success)],
  ["Failed attempts", outOf(t.failed_attempts, t.max_attempts)],
  ["Priority", t.priority],
  ["Jitter", t.jitter],
  ["Longest delay", t.max_delay],
  ["Grace", t.grace],
  ["Follows", t.wall_clock ? "the wall clock" : "elapsed time"],
  ["Generation", t.generation],
]);

const endings = { acked: "A consumer handled it.", stopped: "It was stopped.", purged: "It was purged." };

const ending = (t) => list([
  ["How it ended", `${endings[t.ending]} ${t.ending === "acked" ? "" : t.sent ? "It had already been sent to a consumer." : "It was never sent."}`],
  ["Ended", when(t.ended)],
  ["Ended by", t.ended_by && name(t.ended_by)],
  ["Last due", when(t.tick)],
  ["Forgotten", when(t.deadline)],
  ["Generation", t.generation],
]);

const failure = (t) => (t.last_error || t.last_failed) &&
  part("Last failure", when(t.last_failed), html("pre", { class: "red", tabindex: 0 }, prose(t.last_error ?? "No reason was given.")));

function payload({ id, content }) {
  if (content.bytes.length === 0) return part("Payload", quiet("none"));
  const download = () => {
    const href = URL.createObjectURL(new Blob([content.bytes], { type: "application/octet-stream" }));
    html("a", { href, download: `${id}.payload` }).click();
    URL.revokeObjectURL(href);
  };
  return part("Payload", [quiet(bytes(content.bytes.length), content.form && `, ${content.form}`), controls(button("Download", download, "link"))],
    html("pre", { id: "payload", tabindex: 0 }, content.text));
}

const headers = (t) => t.headers && part("Headers", "", list(Object.entries(t.headers).map(([key, value]) => [name(key), html("code", {}, prose(value))])));

const nextTicks = (t) => t.next_ticks?.length > 0 && part("Next ticks", "", html("ul", { id: "ticks" }, t.next_ticks.map((tick) => html("li", {}, moment(tick)))));
