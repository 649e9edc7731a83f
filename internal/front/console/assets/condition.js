// What is wrong with a queue, and how that compares with another's troubles.
import { plural } from "./format.js";
import { tag } from "./parts.js";

const behindMs = 10_000;

// How long a queue has been behind, if it is. A paused one is meant to be.
const lag = (q) => (q.oldest_ready_ms >= behindMs && !q.paused ? q.oldest_ready_ms : 0);

export const conditionTags = (q) => [
  lag(q) > 0 && !q.throttled && (q.watchers ? tag("behind", "amber") : tag("no consumer", "red")),
  q.throttled && tag("throttled", "blue"),
  q.dead > 0 && tag("dead timers", "red"),
  q.ticks_given_up > 0 && tag(`${plural(q.ticks_given_up, "tick")} given up`, "amber"),
  q.settings?.webhook?.off && tag("webhook off", "amber"),
  q.paused && tag("paused", "violet"),
];

export const worstFirst = (a, b) =>
  lag(b) - lag(a) || b.dead - a.dead || b.ticks_given_up - a.ticks_given_up || b.paused - a.paused;
