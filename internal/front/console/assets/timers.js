// The address's fragment says which timers are shown, so a view can be linked to.
import { get } from "./api.js";
import { $, html, say, tag, written } from "./dom.js";
import { bytes, count, duration, plural, relative } from "./format.js";

const enough = 50;
const tones = { pending: "blue", ready: "amber", in_flight: "green", dead: "red" };
const form = $("#timers form");
let listing; // the one on show; a reply to any other is dropped

export function showTimers() {
  const { queue, state = "", prefix = "" } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  listing = queue ? { queue, state, prefix, page: "" } : undefined;
  $("#timers").hidden = !listing;
  $("#timers tbody").replaceChildren();
  if (!listing) return;
  $("#timers-queue").textContent = queue;
  form.elements.state.value = state;
  form.elements.prefix.value = prefix;
  showMore().then(() => $("#timers").scrollIntoView({ block: "nearest" }));
}

// A page can be empty and still have a successor, as when a few dead letters lie among millions.
async function showMore() {
  const mine = listing;
  const body = $("#timers tbody");
  const wanted = body.rows.length + enough;
  $("#more").hidden = true;
  say($("#timers .empty"), "Searching…");
  let note = "";
  try {
    do {
      const { timers = [], next } = await get("timers", mine);
      if (mine !== listing) return;
      body.append(...timers.map(timerRow));
      mine.page = next;
    } while (mine.page && body.rows.length < wanted);
    if (body.rows.length === 0) note = "No such timers.";
  } catch (error) {
    if (mine !== listing) return;
    note = error.message;
  }
  say($("#timers .empty"), note);
  $("#more").hidden = !mine.page;
}

const aside = (text) => text && html("div", { class: "quiet" }, text);
const excerpt = (text) => text && html("code", { class: "excerpt" }, written(text));

function timerRow(t) {
  const { every_ms, cron, time_zone, max_attempts } = t.options ?? {};
  const deadline = new Date(t.deadline);
  const repeats = every_ms ? `every ${duration(every_ms / 1000)}` : cron && `${cron} (${time_zone ?? "UTC"})`;
  return html("tr", {},
    html("td", {}, html("code", {}, written(t.id))),
    html("td", {}, tag(t.state.replace("_", " "), tones[t.state]), t.stopped && tag("stopped")),
    html("td", {},
      html("time", { datetime: deadline.toISOString(), title: deadline.toISOString() }, deadline.toLocaleString()),
      aside([relative(t.deadline - Date.now()), repeats].filter(Boolean).join(", "))),
    html("td", {}, excerpt(t.payload + (t.clipped ? "…" : "")), aside((t.hex || t.clipped) && bytes(t.size) + (t.hex ? ", in hex" : ""))),
    html("td", {}, t.failed > 0 && count(t.failed) + (max_attempts ? ` of ${count(max_attempts)}` : ""),
      t.givenUp > 0 && tag(`${plural(t.givenUp, "tick")} given up`, "red"), excerpt(t.error)));
}

function applyFilter(event) {
  event.preventDefault();
  history.replaceState(null, "", `#${new URLSearchParams([["queue", listing.queue], ...new FormData(form)])}`);
  showTimers();
}

form.addEventListener("submit", applyFilter);
form.elements.state.addEventListener("change", applyFilter);
$("#more").addEventListener("click", showMore);
addEventListener("hashchange", showTimers);
