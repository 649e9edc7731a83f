// The chart of a queue's coming deadlines. A listing in no order is a fair sample,
// so a few pages of one, scaled by the queue's count, stand for any number of timers.
import { listSome } from "./api.js";
import { bars } from "./chart.js";
import { formatter, now, zone, zoneOffset } from "./clock.js";
import { html } from "./dom.js";
import { count, plural } from "./format.js";
import { live } from "./live.js";
import { card, choice, controls, empty, quiet } from "./parts.js";
import { adjust, route } from "./route.js";

const sampleSize = 5000;
const samplePages = 16;

const [minute, hour, day] = [60_000, 3_600_000, 86_400_000];
const time = formatter({ hour: "2-digit", minute: "2-digit" });
const date = formatter({ day: "numeric", month: "short" });
const full = formatter({ weekday: "short", day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" });

const ranges = new Map([
  ["1h", { name: "1 hour", length: hour, bar: minute, labelEvery: 10 * minute, label: time }],
  ["", { name: "24 hours", length: day, bar: 15 * minute, labelEvery: 3 * hour, label: time }],
  ["7d", { name: "7 days", length: 7 * day, bar: 2 * hour, labelEvery: day, label: date }],
  ["30d", { name: "30 days", length: 30 * day, bar: 12 * hour, labelEvery: 5 * day, label: date }],
]);

async function loadSample(queue, signal) {
  const { timers, complete } = await listSome(queue, { state: "pending" }, { enough: sampleSize, pages: samplePages, signal });
  return { deadlines: timers.map((t) => Date.parse(t.deadline)), complete };
}

export function deadlinesCard(q) {
  const chosen = ranges.has(route().range) ? route().range : "";
  const { value: sample, error } = live(["deadlines", q.queue], (signal) => loadSample(q.queue, signal), { rest: q.pending + q.ready + q.dead > 500 ? 30_000 : 2000 });
  const isEstimate = sample && !sample.complete;
  return card("deadlines", "Coming deadlines",
    [
      quiet(isEstimate ? `an estimate, from a sample of ${count(sample.deadlines.length)}` : "the next one of each pending timer"),
      controls(choice("Range", [...ranges].map(([key, range]) => [key, range.name]), chosen, (range) => adjust({ range }))),
    ],
    sample?.deadlines.length ? histogram(sample, q.pending, ranges.get(chosen))
      : empty(error?.message ?? (!sample ? "Sampling…" : isEstimate ? "Too few of this queue's timers are pending to sample them." : "No timer is pending.")));
}

function histogram({ deadlines, complete }, pending, range) {
  // Bars start on round times of the reader's clock.
  const onClock = (ms) => ms + zoneOffset(ms);
  const present = Math.floor(now());
  const start = present - (onClock(present) % range.bar);
  const counts = Array(range.length / range.bar + 1).fill(0);
  let later = 0;
  for (const deadline of deadlines) {
    const i = Math.floor((deadline - start) / range.bar);
    if (i >= counts.length) later++;
    else if (i >= 0) counts[i]++;
  }

  const weight = complete ? 1 : pending / deadlines.length;
  const amount = (n) => (complete ? plural(n, "timer") : `about ${plural(Number(Math.round(n * weight).toPrecision(2)), "timer")}`);
  const from = (i) => start + i * range.bar;
  const period = (i) => `${full(from(i))} to ${time(from(i + 1))}`;
  const peak = counts.indexOf(Math.max(...counts));
  const items = counts.map((n, i) => ({ title: `${period(i)}: ${amount(n)}`, parts: [[i === peak ? "amber" : "blue", n * weight]] }));
  const labels = counts.flatMap((_, i) => (onClock(from(i)) % range.labelEvery < range.bar ? [[i / counts.length, range.label(from(i))]] : []));
  const summary = [
    counts[peak] ? ["Busiest: ", html("b", {}, amount(counts[peak])), ` on ${period(peak)} (${zone()}).`] : `None ${complete ? "" : "of the sample "}is due within ${range.name}.`,
    later > 0 && ` After this chart: ${amount(later)}.`,
  ];
  return [bars(`Deadlines in the next ${range.name}`, items, labels), html("p", { class: "quiet summary" }, summary)];
}
