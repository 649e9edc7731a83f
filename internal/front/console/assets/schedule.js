import { dueAt } from "./actions.js";
import { callQueue, callTimer } from "./api.js";
import { zone } from "./clock.js";
import { ask, field, fields, more, wholeNumber } from "./dialog.js";
import { html, update } from "./dom.js";
import { moment, quiet } from "./parts.js";
import { link } from "./route.js";
import { trim } from "./text.js";

const numbers = ["every_days", "every_months", "max_ticks", "max_attempts"];

// schedule opens the form for a new timer. It asks for the queue if none is given.
export function schedule(queue) {
  const ticks = html("div", { id: "preview", class: "wide", "aria-live": "polite" });
  const nameIn = (values) => ({ queue: queue ?? trim(values.queue), id: trim(values.id) });
  ask({
    title: "Schedule a timer",
    body: [
      fields(
        !queue && field("Queue", "queue", { value: "default", required: true }),
        field("Id", "id", { required: true, placeholder: "order-1042", wide: !!queue }),
        field("In", "in", { placeholder: "30m" }),
        field("Or at", "at", { placeholder: "tomorrow 09:00" }),
        field("Repeat every", "every", { placeholder: "1h" }),
        field("Or by cron", "cron", { placeholder: "0 9 * * MON-FRI" }),
        field("Time zone", "time_zone", { value: zone() }),
        field("Priority", "priority", { tag: "select", options: ["normal", "immediate", "high", "low", "idle"] }),
        field("Payload", "payload", { tag: "textarea", rows: 3, wide: true }),
        ticks),
      more("More options", false,
        field("Headers, one NAME=VALUE to a line", "headers", { tag: "textarea", rows: 2, wide: true }),
        field("Repeat every so many days", "every_days", wholeNumber),
        field("Or months", "every_months", wholeNumber),
        field("Not before", "not_before"),
        field("Until", "until"),
        field("Most ticks", "max_ticks", wholeNumber),
        field("Most attempts", "max_attempts", wholeNumber),
        field("Jitter", "jitter"),
        field("Grace after a restart", "grace")),
    ],
    verb: "Schedule",
    oninput: previewIn(ticks, nameIn),
    async act(values) {
      const timer = nameIn(values);
      const { state, deadline } = await callTimer("PUT", timer, { body: timerIn(values), headers: { "If-None-Match": "*" } });
      if (state === "ended") throw new Error("These bounds leave it no tick, so nothing was scheduled.");
      return [`Scheduled: it is ${dueAt(deadline)}. `, html("a", { href: link({ queue: timer.queue, timer: timer.id }) }, "Show")];
    },
  });
}

function timerIn({ queue, id, payload, headers, priority, ...rest }) {
  const given = Object.entries(rest).filter(([, text]) => text.trim());
  return {
    ...Object.fromEntries(given.map(([key, text]) => [key, numbers.includes(key) ? Number(text) : text.trim()])),
    payload, headers: pairsIn(headers), priority: priority === "normal" ? undefined : priority,
  };
}

export function pairsIn(text) {
  return Object.fromEntries(text.split("\n").filter((line) => line.trim()).map((line) => {
    const [, key, value] = line.match(/^([^=:]+)[=:](.*)$/) ?? [];
    if (!key) throw new Error(`The header "${line}" is not NAME=VALUE.`);
    return [key.trim(), value.trim()];
  }));
}

// previewIn returns a handler that shows a repeating timer's first ticks, once typing has paused.
function previewIn(node, nameIn) {
  let latest;
  const describe = async (values) => {
    if (!(values.every || values.cron || values.every_days || values.every_months)) return "";
    const { queue, id } = nameIn(values);
    const { ticks } = await callQueue("POST", queue, "/preview", { query: { count: 3 }, body: { ...timerIn(values), id: id || "preview" } });
    return [quiet(ticks.length ? "First ticks" : "It would have no tick."), html("ul", {}, ticks.map((tick) => html("li", {}, moment(tick))))];
  };
  return (values) => {
    clearTimeout(latest);
    const mine = (latest = setTimeout(async () => {
      const content = await describe(values).catch((error) => quiet(error.message));
      if (mine === latest) update(node, content);
    }, 300));
  };
}
