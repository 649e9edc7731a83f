// The token stays in this tab, and goes only in a header, which no other site can make a browser send.
export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
  forget: () => sessionStorage.removeItem("token"),
};

// get returns one of the server's views. A refusal is thrown with its message and status.
export async function get(view, parameters = {}) {
  const response = await fetch(`status/${view}?${new URLSearchParams(parameters)}`, {
    headers: token.get() ? { Authorization: `Bearer ${token.get()}` } : {},
    signal: AbortSignal.timeout(10_000),
  }).catch(() => {
    throw new Error("timerd does not answer.");
  });
  if (!response.ok) throw Object.assign(new Error((await response.text()).trim()), { status: response.status });
  return response.json();
}
