import { listPage, token } from "./api.js";
import { plural, span } from "./format.js";
import { live } from "./live.js";

const patience = 6000;

// healthOf says in a word how the server is, and what that means for the figures on show.
export function healthOf(node, stats, caller) {
  const refused = [stats.error, caller.error].find((error) => error?.status === 401 || error?.status === 403);
  if (refused) {
    const wantsToken = refused.status === 401;
    return { word: "locked", locked: true, wantsToken, problem: (token.get() || !wantsToken) && refused.message };
  }
  const age = stats.value ? ` What is shown is ${span(performance.now() - stats.at)} old.` : "";
  if (node.error || performance.now() - node.started > patience) {
    return { word: "no answer", tone: "red", down: true, problem: (node.error?.message ?? "timerd does not answer.") + age };
  }
  if (stats.error) return { word: "not serving", tone: "amber", down: true, problem: sentence(stats.error.message) + age };
  if (!stats.value) return { word: "connecting" };

  const { missing_partitions: missing, nodes = [], queues } = stats.value;
  if (!missing?.length) return { word: "serving", tone: "green" };
  const cause = causeOfGap(queues[0]?.queue ?? "default");
  if (nodes.every((n) => !n.partitions?.length)) {
    return { word: "not serving", tone: "red", down: true, servesNothing: true, problem: `No node serves any partition, so no timer can be counted or fired. ${cause}` };
  }
  return { word: "degraded", tone: "amber", problem: `No node answered for ${plural(missing.length, "partition")}, so the counts leave some timers out. ${cause}` };
}

const sentence = (message) => message.replace(/\.?$/, ".");

// The counts do not say why a partition is missing, but the refusal of a listing does.
function causeOfGap(queue) {
  const { error } = live(["cause", queue], (signal) => listPage(queue, { page_size: 1 }, signal));
  return error?.status === 503 ? `The server says: ${sentence(error.message)}` : "";
}
