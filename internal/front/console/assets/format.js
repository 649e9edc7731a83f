const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const count = (n = 0) => whole.format(n);
export const compact = (n) => short.format(n);
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

function scaled(value, units) {
  const [size, unit] = units.findLast(([size]) => value >= size) ?? units[0];
  return `${rough.format(value / size)} ${unit}`;
}

export const duration = (seconds) =>
  scaled(seconds, [[1e-6, "µs"], [1e-3, "ms"], [1, "s"], [60, "min"], [3600, "h"], [86400, "d"]]);

export const bytes = (n) => scaled(n, ["B", "KiB", "MiB", "GiB", "TiB"].map((unit, i) => [1024 ** i, unit]));

export function relative(ms) {
  const distance = duration(Math.max(Math.round(Math.abs(ms) / 1000), 1));
  return ms < 0 ? `${distance} ago` : `in ${distance}`;
}
