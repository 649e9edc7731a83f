import { setPaused } from "./actions.js";
import { conditionTags } from "./condition.js";
import { deadlinesCard } from "./deadlines.js";
import { html } from "./dom.js";
import { count, span } from "./format.js";
import { button, controls, frozenLine, notice, stateTiles, tile } from "./parts.js";
import { schedule } from "./schedule.js";
import { editSettings, settingsLine } from "./settings.js";
import { name } from "./text.js";
import { timersCard } from "./timers.js";

const unused = { pending: 0, ready: 0, in_flight: 0, dead: 0, watchers: 0 };

export function queueView(queue, { stats, rights, may }) {
  const readable = rights?.includes("read");
  const q = readable && stats && { ...unused, queue, ...stats.queues.find((row) => row.queue === queue) };
  return html("div", { id: "queue", class: "view" },
    html("div", { class: "heading title" },
      html("a", { href: "#", class: "back" }, "Queues"),
      html("h1", { tabindex: -1 }, name(queue)),
      q && html("span", { class: "tags" }, conditionTags(q)),
      controls(
        q && may("admin") && button(q.paused ? "Resume" : "Pause", () => setPaused(q, !q.paused)),
        q && may("admin") && button("Settings", () => editSettings(q)),
        may("schedule") && button("Schedule", () => schedule(queue), "primary"))),
    rights && !readable && notice("amber", "This token may not read this queue."),
    q && [
      settingsLine(q.settings),
      html("dl", { id: "totals" }, stateTiles(q),
        tile("Oldest ready", q.oldest_ready_ms ? span(q.oldest_ready_ms) : "–", "past its deadline"),
        tile("Consumers", count(q.watchers), "watching now")),
      frozenLine(q),
      deadlinesCard(q),
      timersCard(q, may),
    ]);
}
