import { $, html, say, tag, update, written } from "./dom.js";
import { count, duration, plural } from "./format.js";

const tones = { "no consumer": "red", behind: "amber", "dead letters": "amber" };

const number = (n, content = count(n)) => html("td", { class: n ? "number" : "number zero" }, content);

// showQueues and showCluster hide their sections if there is no view.
export function showQueues(view) {
  $("#queues").hidden = !view;
  const { queues = [], count: all = 0, matched = 0 } = view ?? {};
  update($("#queues tbody"), queues.map(queueRow));
  say($("#queue-count"), queues.length < all ? `${count(queues.length)} of ${count(all)}, the most pressing first` : "");
  say($("#queues .empty"), matched ? "" : all ? "No queue has such a name." : "No timers yet. Try: timerd schedule tea --in 3m");
}

function queueRow(q) {
  const link = (state, content) => html("a", { href: `#${new URLSearchParams({ queue: q.queue, state })}` }, content);
  return html("tr", {},
    html("td", {}, link("", written(q.queue)), q.condition && tag(q.condition, tones[q.condition]),
      q.ticks_given_up > 0 && tag(`${plural(q.ticks_given_up, "tick")} given up`, "amber")),
    ...["pending", "ready", "in_flight", "dead"].map((state) => number(q[state], q[state] ? link(state, count(q[state])) : "0")),
    number(q.oldest_ready_ms, q.oldest_ready_ms ? duration(q.oldest_ready_ms / 1000) : "–"),
    number(q.watchers));
}

export function showCluster(view) {
  const { nodes = [], missing = [] } = view ?? {};
  $("#cluster").hidden = nodes.length === 0;
  const partitions = (numbers, tone) => html("div", { class: "partitions" }, ...numbers.map((p) => tag(String(p), tone)));
  const rows = nodes.map((node) => html("tr", {},
    html("td", {}, written(node.address), node.error && tag("no answer", "red")),
    html("td", {}, node.error ? written(node.error) : partitions(node.partitions ?? [], "blue")),
    number(node.acquired), number(node.released), number(node.lost)));
  if (missing.length) rows.push(html("tr", {}, html("td", {}, "Not served"), html("td", { colspan: 4 }, partitions(missing, "red"))));
  update($("#cluster tbody"), rows);
  const all = new Set([...missing, ...nodes.flatMap((node) => node.partitions ?? [])]);
  say($("#cluster-count"), `${plural(nodes.length, "node")}, ${plural(all.size, "partition")}`);
}
