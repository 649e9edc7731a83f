// The pieces that every view is built from. A tone is the name of a colour.
import { now, relative, timestamp } from "./clock.js";
import { html } from "./dom.js";
import { bytes, count, plural } from "./format.js";

export const tag = (text, tone = "") => html("span", { class: `tag ${tone}` }, text);
export const quiet = (...content) => html("span", { class: "quiet" }, content);
export const empty = (...content) => html("p", { class: "empty" }, content);
export const notice = (tone, ...content) => html("p", { class: `notice ${tone}`, role: "alert" }, content);
export const button = (label, onclick, style) => html("button", { type: "button", class: style, onclick }, label);
export const controls = (...content) => html("div", { class: "controls" }, content);

export const card = (id, title, aside, ...content) =>
  html("section", { id, class: "card" }, html("div", { class: "heading" }, html("h2", {}, title), aside), content);

export const tile = (name, figure, note, tone = "") =>
  html("div", { class: `card ${tone}` }, html("dt", {}, name), html("dd", { class: "figure" }, figure), html("dd", { class: "quiet" }, note));

// stateTiles counts timers by state. Counts that are not known show as dashes, never as zeros.
export function stateTiles(counts) {
  const figure = (state) => (counts ? count(counts[state]) : "–");
  return [
    tile("Pending", figure("pending"), "await a deadline"),
    tile("Ready", figure("ready"), "await a consumer"),
    tile("In flight", figure("in_flight"), "await an ack"),
    tile("Dead", figure("dead"), "out of attempts", counts?.dead ? "red" : ""),
  ];
}

// frozenLine shows only once a server has run short of memory.
export const frozenLine = ({ frozen, frozen_zombies: zombies, frozen_bytes: size }) => size > 0 &&
  html("p", { id: "frozen", class: "quiet" }, `Frozen to save memory: ${plural(frozen, "timer")} and ${plural(zombies, "zombie")}, in ${bytes(size)} of the store.`);

// choice is a row of buttons, of which one is chosen. Options are [value, label].
export const choice = (label, options, chosen, choose) =>
  html("div", { class: "choice", role: "group", "aria-label": label }, options.map(([value, text]) =>
    html("button", { type: "button", value, "aria-pressed": String(value === chosen), onclick: () => choose(value) }, text)));

export const search = (label, value, change) =>
  html("input", { id: "find", type: "search", placeholder: label, "aria-label": label, value, autocomplete: "off", spellcheck: "false", autocapitalize: "off", oninput: (event) => change(event.target.value) });

export const table = (headings, rows) =>
  html("table", {}, html("thead", {}, html("tr", {}, headings)), html("tbody", {}, rows));

// On a phone the heading of a column is out of sight, so each cell carries it as a label.
export const numberCell = (label, n, content = count(n)) => html("td", { class: n ? "number" : "number zero", "data-label": label }, content);

export function moment(time) {
  const ms = Date.parse(time);
  return html("span", { class: "moment" }, html("time", { datetime: time, title: time }, timestamp(ms)), " ", quiet(relative(ms - now())));
}
