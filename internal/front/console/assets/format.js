const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const count = (n = 0) => whole.format(n);
export const compact = (n) => short.format(n);
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const sum = (items, field) => items.reduce((total, item) => total + (item[field] ?? 0), 0);

function scaled(value, units) {
  const [size, unit] = units.findLast(([size]) => value >= size) ?? units[0];
  return `${rough.format(value / size)} ${unit}`;
}

export const duration = (seconds) =>
  scaled(seconds, [[1e-6, "µs"], [1e-3, "ms"], [1, "s"], [60, "min"], [3600, "h"], [86400, "d"]]);

export const bytes = (n) => scaled(n, ["B", "KiB", "MiB", "GiB", "TiB"].map((unit, i) => [1024 ** i, unit]));

// span is a length of time in its two largest units, such as "3 h 20 min".
export function span(ms) {
  const s = Math.max(Math.round(ms / 1000), 1);
  const parts = [[s / 86400, "d"], [(s / 3600) % 24, "h"], [(s / 60) % 60, "min"], [s % 60, "s"]].map(([n, unit]) => [Math.floor(n), unit]);
  const first = parts.findIndex(([n]) => n);
  return parts.slice(first, first + 2).filter(([n]) => n).map(([n, unit]) => `${count(n)} ${unit}`).join(" ");
}
