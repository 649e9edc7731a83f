import { call, token } from "./api.js";
import { localZone, setClock, setZone, zone } from "./clock.js";
import { closeDialog } from "./dialog.js";
import { $, html, update } from "./dom.js";
import { healthOf } from "./health.js";
import { forget, keepDrawing, live, redraw, refresh } from "./live.js";
import { overview } from "./overview.js";
import { button, choice, notice, tag } from "./parts.js";
import { queueView } from "./queue.js";
import { route } from "./route.js";
import { showTimer } from "./timer.js";

let queueCount = 0;
let shownQueue = route().queue;

async function loadNode(signal) {
  const node = await call("GET", "status/node", { signal });
  setClock(node.now);
  return node;
}

function draw() {
  const { queue, timer } = route();
  const node = live(["node"], loadNode);
  const stats = live(["stats"], (signal) => call("GET", "v1/queues", { signal }), { rest: Math.max(2000, queueCount) });
  const caller = live(["caller", queue], (signal) => call("GET", "v1/caller", { query: { queue }, signal }));
  queueCount = stats.value?.queues.length ?? 0;

  const health = healthOf(node, stats, caller);
  const rights = health.locked ? [] : caller.value?.rights;
  const server = {
    node: node.value,
    stats: health.locked || health.servesNothing ? undefined : stats.value,
    nodes: health.locked ? undefined : stats.value,
    rights,
    may: (right) => !health.down && !!rights?.includes(right),
  };
  if (health.locked) closeDialog();
  document.body.classList.toggle("stale", !!health.down);
  update($("header"), header(node.value, health));
  update($("main"),
    health.problem && notice(health.tone || "red", health.problem),
    health.wantsToken && signIn(),
    node.value && (queue && !health.locked ? queueView(queue, server) : overview(server)));
  showTimer(node.value && queue && timer && rights?.includes("read") && { queue, id: timer }, server);

  if (queue !== shownQueue) {
    shownQueue = queue;
    scrollTo(0, 0);
    $("main h1")?.focus();
  }
}

const header = (node, health) => [
  html("a", { class: "brand", href: "#" }, html("img", { src: "assets/icon.svg", width: 26, height: 26, alt: "" }), "timerd"),
  html("span", { id: "health", role: "status" }, tag(health.word, health.tone)),
  html("span", { class: "quiet version" }, node?.version),
  html("nav", {},
    localZone === "UTC" ? html("span", { class: "quiet" }, "Times in UTC") : choice("Time zone", [[localZone, localZone], ["UTC", "UTC"]], zone(), chooseZone),
    html("a", { href: "metrics" }, "Metrics"),
    token.get() && button("Forget token", () => changeToken(token.forget))),
];

function chooseZone(name) {
  setZone(name);
  redraw();
}

function changeToken(change) {
  change();
  forget();
  refresh();
}

function signIn() {
  const onsubmit = (event) => {
    event.preventDefault();
    changeToken(() => token.set($("#token").value.trim()));
  };
  return html("form", { id: "sign-in", class: "card", onsubmit },
    html("label", { for: "token" }, "Queues and timers need a token."),
    html("input", { id: "token", type: "password", autocomplete: "off", placeholder: "Token", required: true, pattern: "\\s*[!-~]+\\s*" }),
    html("button", { class: "primary" }, "Sign in"));
}

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, textarea, select") || $("dialog[open]")) return;
  event.preventDefault();
  $("#find")?.focus();
});

keepDrawing(draw);
