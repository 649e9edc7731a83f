import { get, token } from "./api.js";
import { $, html, say, update } from "./dom.js";
import { bytes, count, plural } from "./format.js";
import { showNode } from "./node.js";
import { showCluster, showQueues } from "./queues.js";
import { showTimers } from "./timers.js";

const refreshEvery = 2000;
let round = 0; // only the latest refresh is shown, and only it arms the next
let timeout;

async function refresh() {
  clearTimeout(timeout);
  if (document.hidden) return;
  const mine = ++round;
  const [node, queues] = await Promise.allSettled([get("node"), get("queues", { match: $("#match").value.trim() })]);
  if (mine !== round) return;
  timeout = setTimeout(refresh, refreshEvery);

  document.body.classList.toggle("stale", !node.value);
  if (!node.value) return showHealth("no answer", "red", node.reason.message);
  showNode(node.value);
  showTotals(node.value, queues.value?.total);
  showQueues(queues.value);
  showCluster(queues.value);

  const { status, message } = queues.reason ?? {};
  const missing = queues.value?.missing?.length;
  $("#sign-in").hidden = status !== 401;
  $("#sign-out").hidden = !token.get();
  if (status === 401) showHealth("locked", "", token.get() ? message : "");
  else if (status === 403) showHealth("locked", "", message);
  else if (message) showHealth("not serving", "amber", message);
  else if (missing) showHealth("degraded", "amber", `No node answered for ${plural(missing, "partition")}, so the counts leave some timers out.`);
  else showHealth("serving", "green", "");
}

function showHealth(word, tone, problem) {
  say($("#health"), word);
  $("#health").className = `tag ${tone}`;
  say($("#problem"), problem);
}

function showTotals(node, total) {
  const tile = (name, figure, note, tone = "") => html("div", { class: `card ${tone}` },
    html("dt", {}, name), html("dd", { class: "figure" }, figure), html("dd", { class: "quiet" }, note));
  const timers = (state) => (total ? count(total[state]) : "–");
  update($("#totals"), [
    tile("Pending", timers("pending"), "await a deadline"),
    tile("Ready", timers("ready"), "await a consumer"),
    tile("In flight", timers("in_flight"), "await an ack"),
    tile("Dead", timers("dead"), "out of attempts", total?.dead ? "amber" : ""),
    tile("Memory", bytes(node.memory), `of ${bytes(node.memoryLimit)} here`, node.memory > 0.7 * node.memoryLimit ? "amber" : ""),
    tile("Journal", bytes(node.journal), "on this node"),
  ]);
}

function showAll() {
  refresh();
  showTimers();
}

$("#sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token.set($("#token").value.trim());
  event.target.reset();
  showAll();
});
$("#sign-out").addEventListener("click", () => {
  token.forget();
  showAll();
});
$("#match").addEventListener("input", refresh);
document.addEventListener("visibilitychange", refresh);
showAll();
