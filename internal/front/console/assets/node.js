import { chart, linear, logarithmic } from "./chart.js";
import { $, html, legendItem, say } from "./dom.js";
import { count } from "./format.js";

const rates = [["scheduled", "Scheduled", "blue"], ["stopped", "Stopped", "violet"], ["fired", "Fired", "green"], ["failed", "Failed", "red"]];
const percentiles = [["p50", "Median", "green"], ["p99", "99th percentile", "blue"], ["max", "Worst", "amber"]];

export function showNode(node) {
  say($("#version"), node.version);
  chart($("#rates"), node, rates, linear);
  chart($("#lateness"), node, percentiles, logarithmic);
  showShards(node.shards);
}

function showShards(shards) {
  const longest = Math.max(...shards.map((shard) => shard.live + shard.zombies), 1);
  const segment = (tone, n) => {
    const span = html("span", { class: tone });
    span.style.width = `${(100 * n) / longest}%`;
    return span;
  };
  $("#shards > ul").replaceChildren(...shards.map(({ live, zombies }, i) =>
    html("li", {}, `Shard ${i}`,
      html("ul", { class: "legend" }, legendItem("blue", "Live", count(live)), legendItem("violet", "Zombies", count(zombies))),
      html("div", { class: "bar" }, segment("blue", live), segment("violet", zombies)))));
}
