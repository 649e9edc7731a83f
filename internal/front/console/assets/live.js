// The page is drawn afresh every second, and whenever a reply comes. A view asks for
// its data each time it is drawn; what no view asks for is cancelled and forgotten.

const pace = 2000;
const timeLimit = 20_000;

const feeds = new Map();
const asked = new Set();
let draw;

// live returns the latest { value, error, at } of load(signal), which it calls again after each rest.
// While a load is under way, started says since when.
// The key names what is loaded. A new key waits for settle, so that typing does not load at each letter.
export function live(key, load, { rest = pace, settle = 0 } = {}) {
  const id = JSON.stringify(key);
  asked.add(id);
  if (!feeds.has(id)) feeds.set(id, { stale: true });
  const feed = feeds.get(id);
  const rested = performance.now() - feed.tried >= (feed.error ? pace : rest);
  if (!feed.loading && (feed.stale || rested)) reload(feed, load, feed.tried ? 0 : settle);
  return feed;
}

async function reload(feed, load, delay) {
  const { signal } = (feed.loading = new AbortController());
  feed.stale = false;
  feed.started = performance.now();
  try {
    if (delay) await new Promise((resolve) => setTimeout(resolve, delay));
    feed.value = await load(AbortSignal.any([signal, AbortSignal.timeout(timeLimit)]));
    feed.at = performance.now();
    feed.error = undefined;
  } catch (error) {
    feed.error = error;
    // An outage leaves the last value on show. A refusal takes it away.
    if (error.status === 401 || error.status === 403) feed.value = undefined;
  }
  feed.loading = feed.started = undefined;
  feed.tried = performance.now();
  if (!signal.aborted) redraw();
}

export function redraw() {
  if (document.hidden) return;
  asked.clear();
  draw();
  forget((id) => !asked.has(id));
}

export function forget(which = () => true) {
  for (const [id, feed] of feeds) {
    if (!which(id)) continue;
    feed.loading?.abort();
    feeds.delete(id);
  }
}

// refresh loads everything again now, as after a change.
export function refresh() {
  for (const feed of feeds.values()) feed.stale = true;
  redraw();
}

export function keepDrawing(drawPage) {
  draw = drawPage;
  setInterval(redraw, 1000);
  document.addEventListener("visibilitychange", redraw);
  addEventListener("hashchange", redraw);
  redraw();
}
