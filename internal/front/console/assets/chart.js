import { legendItem, svg, update } from "./dom.js";
import { compact, duration } from "./format.js";

const margin = { left: 50, right: 4, top: 8, bottom: 20 };

// A scale gives an axis its ticks, and places a value on it from 0 to 1.
export function linear(values) {
  const least = Math.max(...values, 1) / 4;
  const power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 2.5, 5, 10].map((n) => n * power).find((step) => step >= least);
  return { ticks: [0, 1, 2, 3, 4].map((n) => n * step), place: (value) => value / (4 * step), format: compact, has: () => true };
}

// Nothing fired in a sample whose lateness is zero, so it leaves a gap.
export function logarithmic(values) {
  const powers = values.filter(Boolean).map(Math.log10);
  const low = Math.floor(Math.min(...powers, -4));
  const high = Math.ceil(Math.max(...powers, -2));
  return {
    ticks: Array.from({ length: high - low + 1 }, (_, i) => Number(`1e${low + i}`)),
    place: (value) => (Math.log10(value) - low) / (high - low),
    format: duration,
    has: Boolean,
  };
}

// chart draws a line for each of series, which are [field, name, tone].
export function chart(section, { samples, now, span: longest }, series, makeScale) {
  const span = Math.min(Math.max(now - (samples[0]?.at ?? now), 30_000), longest);
  const canvas = section.querySelector("svg");
  const { width, height } = canvas.getBoundingClientRect();
  const shown = samples.filter((sample) => sample.at >= now - span);
  const scale = makeScale(shown.flatMap((sample) => series.map(([field]) => sample[field])));
  const x = (at) => width - margin.right - ((now - at) / span) * (width - margin.left - margin.right);
  const y = (value) => height - margin.bottom - scale.place(value) * (height - margin.top - margin.bottom);

  const grid = scale.ticks.flatMap((tick) => [
    svg("line", { x1: margin.left, x2: width - margin.right, y1: y(tick), y2: y(tick) }),
    svg("text", { x: margin.left - 8, y: y(tick) + 4, "text-anchor": "end" }, scale.format(tick)),
  ]);
  const step = span < 60_000 ? 10_000 : span < 150_000 ? 30_000 : 60_000;
  for (let ago = 0; ago < span; ago += step) {
    const label = ago ? `−${duration(ago / 1000)}` : "now";
    grid.push(svg("text", { x: x(now - ago), y: height - 3, "text-anchor": ago ? "middle" : "end" }, label));
  }
  const lines = series.flatMap(([field, , tone]) => {
    const has = (i) => i in shown && scale.has(shown[i][field]);
    let line = "";
    let dots = ""; // for samples with no neighbour to be joined to
    shown.forEach((sample, i) => {
      if (!has(i)) return;
      const point = `${x(sample.at).toFixed(1)} ${y(sample[field]).toFixed(1)}`;
      line += has(i - 1) ? `L${point}` : `M${point}`;
      if (!has(i - 1) && !has(i + 1)) dots += `M${point}h0`;
    });
    return [svg("path", { class: tone, d: line }), svg("path", { class: `dots ${tone}`, d: dots })];
  });
  canvas.replaceChildren(...grid, ...lines.reverse());

  const last = shown.at(-1);
  const latest = (field) => (last && scale.has(last[field]) ? scale.format(last[field]) : "–");
  update(section.querySelector(".legend"), series.map(([field, name, tone]) => legendItem(tone, name, latest(field))));
}
