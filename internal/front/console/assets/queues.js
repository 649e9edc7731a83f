// The table of queues, and the search for a timer whose queue is not known.
import { findTimer } from "./api.js";
import { conditionTags, worstFirst } from "./condition.js";
import { html } from "./dom.js";
import { count, plural, span } from "./format.js";
import { live } from "./live.js";
import { button, card, controls, empty, moment, numberCell, quiet, search, table } from "./parts.js";
import { adjust, link, route } from "./route.js";
import { schedule } from "./schedule.js";
import { name, trim } from "./text.js";
import { stateTags } from "./timer.js";

const firstRows = 15;
const moreRows = 200;
const queuesSearched = 200;

const states = [["pending", "Pending"], ["ready", "Ready"], ["in_flight", "In flight"], ["dead", "Dead"]];
const columns = [["queue", "Queue"], ...states, ["oldest_ready_ms", "Oldest ready"], ["watchers", "Consumers"]];

const byName = new Intl.Collator("en", { numeric: true }).compare;

export function queuesCard(all, { rights, may }) {
  const { find = "", sort, rows = firstRows } = route();
  const wanted = trim(find).toLowerCase();
  const order = columns.some(([field]) => field === sort) ? (a, b) => b[sort] - a[sort] : worstFirst;
  const matched = all.filter((q) => q.queue.toLowerCase().includes(wanted))
    .sort((a, b) => (sort !== "queue" && order(a, b)) || byName(a.queue, b.queue));
  const shown = matched.slice(0, rows);
  return card("queues", "Queues",
    [
      all.length > 1 && quiet(count(all.length), !sort && ", worst first"),
      controls(
        search("Find a queue or a timer", find, (text) => adjust({ find: text })),
        may("schedule") && button("Schedule", () => schedule(), "primary")),
    ],
    shown.length > 0 && table(columns.map((column) => heading(column, sort)), shown.map(queueRow)),
    shown.length < matched.length &&
      button(`Show ${count(Math.min(moreRows, matched.length - shown.length))} more`, () => adjust({ rows: shown.length + moreRows }), "more"),
    all.length === 0 && (rights.includes("read")
      ? empty("No timers yet. Try ", html("code", {}, "timerd schedule tea --in 3m"))
      : empty("This token may read none of the queues that are in use.")),
    wanted && all.length > 0 && timersWithID(trim(find), all, matched.length > 0));
}

// A second click goes back to worst first.
const heading = ([field, label], sort) =>
  html("th", { class: field !== "queue" && "number", "aria-sort": field === sort && (field === "queue" ? "ascending" : "descending") },
    button(label, () => adjust({ sort: field !== sort && field })));

// The keyboard stops once in each row. The queue's own view has the same links.
function queueRow(q) {
  const stateLink = (state) => html("a", { href: link({ queue: q.queue, state }), tabindex: -1 }, count(q[state]));
  return html("tr", {},
    html("td", { class: "name" }, html("a", { href: link({ queue: q.queue }) }, name(q.queue)), conditionTags(q)),
    states.map(([state, label]) => numberCell(label, q[state], q[state] ? stateLink(state) : "0")),
    numberCell("Oldest ready", q.oldest_ready_ms, q.oldest_ready_ms ? span(q.oldest_ready_ms) : "–"),
    numberCell("Consumers", q.watchers));
}

function timersWithID(id, all, someQueueMatches) {
  const searched = all.toSorted((a, b) => b.pending - a.pending).slice(0, queuesSearched);
  const load = async (signal) => (await Promise.all(searched.map((q) => findTimer(q.queue, id, signal)))).filter(Boolean);
  const { value: found, error } = live(["everywhere", id], load, { rest: 30_000, settle: 400 });
  const where = searched.length < all.length ? `the ${queuesSearched} largest queues` : "any queue";
  if (!found?.length) return !someQueueMatches && empty(error?.message ?? (found ? `No queue has such a name, and no timer in ${where} has that id.` : "Searching…"));
  return html("div", { id: "found" }, html("h3", {}, `${plural(found.length, "timer")} with that id`), html("ul", {}, found.map((t) =>
    html("li", {},
      html("a", { href: link({ queue: t.queue, find: t.id, timer: t.id }) }, name(t.queue), " / ", name(t.id)),
      stateTags(t), moment(t.ended ?? t.deadline)))));
}
