// Charts are laid out in percentages, so they fit any width without being measured.
import { html, svg } from "./dom.js";
import { compact, duration } from "./format.js";

const percent = (fraction) => `${(100 * fraction).toFixed(2)}%`;

// A scale gives an axis its ticks, and places a value on it from 0 to 1.
export function linear(values) {
  const least = Math.max(...values, 4) / 4;
  const power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 3, 5, 10].map((n) => n * power).find((step) => step >= least);
  return { ticks: [0, 1, 2, 3, 4].map((n) => n * step), place: (value) => value / (4 * step), format: compact, has: () => true };
}

const roundSeconds = [1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 1, 10, 60, 600, 3600, 21_600, 86_400, 864_000, 8_640_000];

// Nothing fired in a sample whose lateness is zero, so it leaves a gap.
export function logarithmic(values) {
  const seen = values.filter(Boolean);
  const [least, most] = [Math.min(...seen, 1e-4), Math.max(...seen, 0.01)];
  const low = roundSeconds.findLast((tick) => tick <= least) ?? least;
  const high = roundSeconds.find((tick) => tick >= most) ?? most;
  const within = roundSeconds.filter((tick) => tick >= low && tick <= high);
  return {
    ticks: within.filter((_, i) => (within.length - 1 - i) % Math.ceil(within.length / 6) === 0),
    place: (value) => Math.log(value / low) / Math.log(high / low),
    format: duration,
    has: Boolean,
  };
}

// frame draws the axes, with labels [x, text] along the bottom. The marks are drawn on a square of side 1.
function frame(description, scale, labels, marks) {
  const grid = scale.ticks.map((tick) => {
    const y = percent(1 - scale.place(tick));
    return [svg("line", { x1: 0, x2: "100%", y1: y, y2: y }), svg("text", { x: -8, y, dy: 4, "text-anchor": "end" }, scale.format(tick))];
  });
  const axis = labels.map(([x, text]) => svg("text", { class: "x", x: percent(x), y: "100%", dy: 17, "text-anchor": x > 0.97 ? "end" : "middle" }, text));
  return html("div", { class: "chart" }, svg("svg", { role: "img", "aria-label": description },
    svg("g", {}, grid), svg("g", {}, axis), svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, marks)));
}

// lines charts a node's samples, with a line for each of series, which are [field, name, tone].
// The legend gives what summarize makes of each field; by default, its latest value.
export function lines(description, { samples, now, span: longest }, series, makeScale, summarize) {
  const span = Math.min(Math.max(now - (samples[0]?.at ?? now), 30_000), longest);
  const shown = samples.filter((sample) => sample.at >= now - span);
  const scale = makeScale(shown.flatMap((sample) => series.map(([field]) => sample[field])));

  const labels = [];
  const step = span < 50_000 ? 10_000 : span < 150_000 ? 30_000 : 60_000;
  for (let ago = 0; ago < span; ago += step) labels.push([1 - ago / span, ago ? `−${duration(ago / 1000)}` : "now"]);

  const paths = series.map(([field, , tone]) => {
    const has = (i) => i in shown && scale.has(shown[i][field]);
    let line = "";
    let dots = ""; // for samples with no neighbour to be joined to
    shown.forEach((sample, i) => {
      if (!has(i)) return;
      const point = `${(1 - (now - sample.at) / span).toFixed(4)} ${(1 - scale.place(sample[field])).toFixed(4)}`;
      line += has(i - 1) ? `L${point}` : `M${point}`;
      if (!has(i - 1) && !has(i + 1)) dots += `M${point}h.0001`;
    });
    return [svg("path", { class: tone, d: line }), svg("path", { class: `dots ${tone}`, d: dots })];
  });
  const last = shown.at(-1);
  summarize ??= (field) => (last && scale.has(last[field]) ? scale.format(last[field]) : "–");
  return [frame(description, scale, labels, paths.reverse()), legend(series.map(([field, name, tone]) => [tone, name, summarize(field)]))];
}

// bars charts { title, parts } side by side, with the parts [tone, value] stacked. The axis reaches at least to floor.
export function bars(description, items, labels, floor = 0) {
  const scale = linear([floor, ...items.map(({ parts }) => parts.reduce((n, [, value]) => n + value, 0))]);
  const step = 1 / items.length;
  const width = Math.min(0.76 * step, 0.1);
  return frame(description, scale, labels, items.map(({ title, parts }, i) => {
    let y = 1;
    return svg("g", { class: "column" }, svg("title", {}, title),
      svg("rect", { class: "hover blue", x: i * step, width: step, y: 0, height: 1 }),
      parts.map(([tone, value]) => {
        const height = value && Math.max(scale.place(value), 0.012); // enough to see
        y -= height;
        return svg("rect", { class: tone, x: (i + 0.5) * step - width / 2, width, y, height });
      }));
  }));
}

export const legend = (items) =>
  html("ul", { class: "legend" }, items.map(([tone, name, value]) => html("li", { class: tone }, name, html("b", {}, value))));
