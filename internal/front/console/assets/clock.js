// Time as the server has it, shown in the reader's zone or in UTC. The browser's own clock may be wrong.
import { span } from "./format.js";

let offset = performance.timeOrigin;

export const setClock = (serverMs) => (offset = serverMs - performance.now());
export const now = () => offset + performance.now();
export const relative = (ms) => (ms < 0 ? `${span(-ms)} ago` : `in ${span(ms)}`);

export const localZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
export const zone = () => (localStorage.getItem("zone") === "UTC" ? "UTC" : localZone);
export const setZone = (name) => localStorage.setItem("zone", name);

// formatter returns a function that writes a time in the chosen zone.
export function formatter(options, locale = "en-GB") {
  const byZone = {};
  return (ms) => (byZone[zone()] ??= new Intl.DateTimeFormat(locale, { ...options, timeZone: zone() })).format(ms);
}

// Sweden writes dates as ISO 8601 does.
const dateAndTime = formatter({ dateStyle: "short", timeStyle: "medium" }, "sv");
const dateAndZone = formatter({ timeZoneName: "short" }, "en");

export const timestamp = (ms) => `${dateAndTime(ms)} ${dateAndZone(ms).split(" ").at(-1)}`;

// zoneOffset is how far the zone's clocks are ahead of UTC at a moment.
export const zoneOffset = (ms) => (zone() === "UTC" ? 0 : new Date(ms).getTimezoneOffset() * -60_000);
