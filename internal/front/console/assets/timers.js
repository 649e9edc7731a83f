// A queue's timers, soonest first, a page at a time.
import { purge, retryDead } from "./actions.js";
import { findTimer, listPage } from "./api.js";
import { html } from "./dom.js";
import { compact, count, plural, span } from "./format.js";
import { live, redraw, refresh } from "./live.js";
import { button, card, choice, controls, empty, moment, notice, quiet, search, table, tag } from "./parts.js";
import { adjust, link, route } from "./route.js";
import { name, prose, trim } from "./text.js";
import { repetition, stateTags } from "./timer.js";

const pageSize = 25;
// A page in order of deadline costs a look at the whole queue, so a larger queue is listed less often.
const timersScannedPerSecond = 50_000;

const states = [["", "All"], ["pending", "Pending"], ["ready", "Ready"], ["in_flight", "In flight"], ["dead", "Dead"], ["ended", "Ended"]];

let paging = {}; // a filter, and the tokens that led to the page on show

export function timersCard(q, may) {
  const { state = "", find = "" } = route();
  const filter = { state, prefix: trim(find) };
  const key = JSON.stringify([q.queue, filter]);
  if (paging.key !== key) paging = { key, tokens: [] };
  const { tokens } = paging;

  const size = q.pending + q.ready + q.in_flight + q.dead + (q.ended ?? 0);
  const rest = Math.max(2000, (1000 * size) / timersScannedPerSecond);
  const query = { ...filter, by_deadline: true, page_size: pageSize, page_token: tokens.at(-1) };
  const page = live(["timers", q.queue, query], (signal) => listPage(q.queue, query, signal), { rest, settle: find && 300 });
  const exact = (find && tokens.length === 0 && exactMatches(q.queue, find)) || [];
  const others = page.value?.timers.filter((t) => !exact.some(({ id }) => id === t.id)) ?? [];
  const rows = [...exact.map((t) => timerRow(t, true)), ...others.map((t) => timerRow(t))];
  const matches = page.value?.timers.length > 0;

  const options = states.filter(([value]) => value !== "ended" || q.ended || state === value)
    .map(([value, label]) => [value, [label, q[value] > 0 && html("small", {}, compact(q[value]))]]);
  return card("timers", "Timers",
    [
      quiet("soonest first", rest > 5000 && page.at && [`, as of ${span(performance.now() - page.at)} ago `, button("Refresh", refresh, "link")]),
      controls(
        search("Find by id, or the start of one", find, (text) => adjust({ find: text })),
        choice("State", options, state, (value) => adjust({ state: value }))),
    ],
    page.error?.status && notice("amber", page.error.message),
    matches && state === "dead" && may("schedule") && html("div", { class: "banner" },
      "These ran out of attempts, and stay until they are retried or dropped.",
      controls(
        button("Retry all", () => retryDead(q.queue, filter.prefix)),
        may("admin") && button("Drop all", () => purge(q.queue, filter), "danger"))),
    rows.length > 0
      ? table(["Id", "State", state === "ended" ? "Ended" : "Deadline", "Details"].map((label) => html("th", {}, label)), rows)
      : !page.error && empty(page.value ? "No such timers." : "Searching…"),
    html("div", { class: "footer" },
      matches && state !== "dead" && may("admin") && button(state || filter.prefix ? "Purge these" : "Purge all", () => purge(q.queue, filter), "danger"),
      pager(tokens, page.value?.next_page_token)));
}

// The stray space may be in what was typed, or in the id itself. Ids that end in one are in the listing.
function exactMatches(queue, typed) {
  const ids = [...new Set([typed, trim(typed), ` ${trim(typed)}`])];
  const load = async (signal) => (await Promise.all(ids.map((id) => findTimer(queue, id, signal)))).filter(Boolean);
  return live(["exact", queue, typed], load, { settle: 150 }).value;
}

function pager(tokens, next) {
  const turn = (label, enabled, change) => html("button", { disabled: !enabled, onclick: () => { change(); redraw(); } }, label);
  return (tokens.length > 0 || next) && controls(
    quiet(`Page ${count(tokens.length + 1)}`),
    turn("Previous", tokens.length, () => tokens.pop()),
    turn("Next", next, () => tokens.push(next)));
}

const timerRow = (t, isExact) => html("tr", {},
  html("td", { class: "name" }, html("a", { href: link({ ...route(), timer: t.id }), class: "id" }, name(t.id)), isExact && tag("exact match")),
  html("td", { class: "state" }, stateTags(t)),
  html("td", { class: "when" }, moment(t.ended ?? t.deadline)),
  html("td", { class: "details" }, html("div", {},
    repetition(t) && quiet(prose(repetition(t))),
    t.failed_attempts > 0 && html("span", { class: "failure" }, plural(t.failed_attempts, "failure")),
    t.last_error && quiet(prose(t.last_error)))));
