// The cards about the node that serves the page, and about its cluster.
import { bars, legend, linear, lines, logarithmic } from "./chart.js";
import { html } from "./dom.js";
import { compact, count, plural, sum } from "./format.js";
import { card, numberCell, quiet, table, tag } from "./parts.js";
import { prose } from "./text.js";

const rates = [["scheduled", "Scheduled", "blue"], ["stopped", "Stopped", "violet"], ["fired", "Fired", "green"], ["failed", "Failed", "red"]];
const percentiles = [["p50", "Median", "green"], ["p99", "99th percentile", "blue"], ["max", "Worst", "amber"]];
const zombies = [["marked", "Made", "violet"], ["swept", "Swept", "blue"], ["head", "Off the top", "green"], ["tail", "Off the end", "amber"], ["revived", "Revived", "red"]];

// Below this many entries, a shard's bar is not full.
const smallHeap = 1000;

export const ratesCard = (node) => card("rates", "Rates", quiet("per second, on this node"), lines("Rates over time", node, rates, linear));

export const latenessCard = (node) =>
  card("lateness", "Lateness", quiet("deadline to first send, on this node"), lines("Lateness over time", node, percentiles, logarithmic));

// The legend has totals, as a purge's zombies come and go between two looks.
export function zombiesCard(node) {
  const total = (field) => compact(Math.round(node.samples.reduce((n, sample) => n + sample[field] * sample.seconds, 0)));
  return card("zombies", "Zombies", quiet("made and reclaimed per second, with totals"),
    lines("Zombies over time", node, zombies, linear, total),
    html("p", { class: "quiet summary" }, "A stopped timer leaves a zombie in its heap, until that is reclaimed."));
}

export function shardsCard({ shards }) {
  const items = shards.map(({ live, zombies }, i) =>
    ({ title: `Shard ${i}: ${count(live)} live, ${plural(zombies, "zombie")}`, parts: [["blue", live], ["violet", zombies]] }));
  const labels = shards.map((_, i) => [(i + 0.5) / shards.length, String(i)]).filter((_, i) => i % Math.ceil(shards.length / 16) === 0);
  return card("shards", "Shards", quiet("the heaps of this node"),
    bars("Entries in each shard", items, labels, smallHeap),
    legend([["blue", "Live", count(sum(shards, "live"))], ["violet", "Zombies", count(sum(shards, "zombies"))]]),
    html("p", { class: "quiet summary" }, "Live includes a few timers that timerd keeps for itself."));
}

export function clusterCard({ nodes, missing_partitions: missing = [] }) {
  const partitions = (numbers, tone) => html("div", { class: "partitions" }, numbers.map((p) => tag(String(p), tone)));
  const rows = nodes.map((node) => html("tr", {},
    html("td", { class: "name" }, prose(node.address), node.error && tag("no answer", "red")),
    html("td", { class: "details" }, node.error ? prose(node.error) : partitions(node.partitions ?? [], "blue")),
    numberCell("Acquired", node.acquired), numberCell("Released", node.released), numberCell("Lost", node.lost)));
  const unserved = missing.length > 0 &&
    html("tr", {}, html("td", { class: "name" }, "Not served"), html("td", { class: "details", colspan: 4 }, partitions(missing, "red")));
  const all = new Set([...missing, ...nodes.flatMap((node) => node.partitions ?? [])]);
  const headings = ["Node", "Partitions", "Acquired", "Released", "Lost"].map((label, i) => html("th", { class: i > 1 && "number" }, label));
  return card("cluster", "Cluster", quiet(`${plural(nodes.length, "node")}, ${plural(all.size, "partition")}`), table(headings, [rows, unserved]));
}
