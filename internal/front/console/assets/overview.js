import { html } from "./dom.js";
import { bytes, sum } from "./format.js";
import { clusterCard, latenessCard, ratesCard, shardsCard, zombiesCard } from "./node.js";
import { frozenLine, stateTiles, tile } from "./parts.js";
import { queuesCard } from "./queues.js";

const totalled = ["pending", "ready", "in_flight", "dead", "frozen", "frozen_zombies", "frozen_bytes"];

export function overview(server) {
  const { node, stats, nodes, rights } = server;
  // To a token that may read only some queues, no queue on show does not mean no timers.
  const known = stats && (stats.queues.length > 0 || rights?.includes("read"));
  const totals = known && Object.fromEntries(totalled.map((field) => [field, sum(stats.queues, field)]));
  const tight = node.journal > 0 ? 0.9 : 0.7; // with a store, timers freeze to stay below that
  return html("div", { id: "overview", class: "view" },
    html("h1", { class: "unseen", tabindex: -1 }, "Overview"),
    html("dl", { id: "totals" }, stateTiles(totals),
      tile("Memory", bytes(node.memory), `of ${bytes(node.memoryLimit)} here`, node.memory > tight * node.memoryLimit ? "amber" : ""),
      tile("Journal", bytes(node.journal), "on this node")),
    totals && frozenLine(totals),
    stats && rights && queuesCard(stats.queues, server),
    html("div", { class: "pair" }, ratesCard(node), latenessCard(node), zombiesCard(node), shardsCard(node)),
    nodes?.nodes && clusterCard(nodes));
}
