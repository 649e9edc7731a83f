// The token stays in this tab, and goes only in a header, which no other site can make a browser send.
export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
  forget: () => sessionStorage.removeItem("token"),
};

// call returns the server's reply. A refusal is thrown with its message and status, and silence with no status.
export async function call(method, path, { query = {}, body, headers = {}, signal } = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  let response, reply;
  try {
    response = await fetch(`${path}?${new URLSearchParams(given)}`, {
      method, signal, cache: "no-store", body: body && JSON.stringify(body),
      headers: { ...headers, ...(body && { "Content-Type": "application/json" }), ...(token.get() && { Authorization: `Bearer ${token.get()}` }) },
    });
    reply = await response.json();
  } catch {
    const doubt = method === "GET" ? "" : " The change may or may not have been made.";
    throw new Error(`timerd does not answer${response?.ok === false ? ` (HTTP ${response.status})` : ""}.${doubt}`);
  }
  if (!response.ok) throw Object.assign(new Error(reply.detail ?? `HTTP ${response.status}`), { status: response.status });
  return reply;
}

// Names go in the query, as a browser would resolve a name such as ".." in a path.
export const callQueue = (method, queue, path, { query, ...rest } = {}) =>
  call(method, `v1/queues/-${path}`, { ...rest, query: { queue, ...query } });

export const callTimer = (method, { queue, id }, { query, ...rest } = {}) =>
  callQueue(method, queue, "/timers/-", { ...rest, query: { id, ...query } });

// findTimer returns null if there is no such timer, or could be none with such an id.
export const findTimer = (queue, id, signal) => callTimer("GET", { queue, id }, { signal }).catch((error) => {
  if (error.status === 404 || error.status === 400) return null;
  throw error;
});

export const listPage = (queue, query, signal) => callQueue("GET", queue, "/timers", { query: { omit_payloads: true, ...query }, signal });

// listSome reads pages until it has enough timers or has spent its pages, which may each be empty.
export async function listSome(queue, filter, { enough, pages = Infinity, signal }) {
  const timers = [];
  let next = "";
  do {
    const page = await listPage(queue, { ...filter, page_size: enough - timers.length, page_token: next }, signal);
    timers.push(...page.timers);
    next = page.next_page_token;
  } while (next && timers.length < enough && --pages > 0);
  return { timers, complete: !next };
}
