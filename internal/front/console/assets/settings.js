// A queue's settings: in a line, and as a form that sends only what was edited.
import { callQueue } from "./api.js";
import { ask, checkbox, field, fields, more, paragraph, wholeNumber } from "./dialog.js";
import { html } from "./dom.js";
import { pairsIn } from "./schedule.js";
import { name } from "./text.js";

// Each is a name, a label, the input's attributes and, if it is not null, the value that restores the default.
const ofQueue = [
  ["rate", "Deliveries a second", { type: "number", min: 0, step: "any", placeholder: "no limit" }],
  ["burst", "Burst", { ...wholeNumber, placeholder: "rate ÷ 10" }],
  ["max_in_flight", "Most in flight", { ...wholeNumber, placeholder: "no limit" }],
  ["max_attempts", "Most attempts", { ...wholeNumber, placeholder: "no limit" }],
  ["min_backoff", "First backoff", { placeholder: "1s" }],
  ["max_backoff", "Longest backoff", { placeholder: "5m" }],
  ["keep_ended", "Keep ended timers", { placeholder: "the default" }],
];

const ofWebhook = [
  ["url", "URL, or empty for no webhook", { type: "url", placeholder: "https://example.com/hooks/timerd", wide: true }],
  ["timeout", "Timeout", { placeholder: "30s" }, "0s"],
  ["concurrency", "Most requests at once", { ...wholeNumber, placeholder: "the default" }, 0],
];

export function settingsLine(settings = {}) {
  const set = [...ofQueue.map(([key, label]) => [label, settings[key]]), ["Webhook", settings.webhook?.url]].filter(([, value]) => value);
  return set.length > 0 && html("ul", { id: "settings" }, set.map(([label, value]) => html("li", {}, `${label} `, html("b", {}, name(String(value))))));
}

const inputs = (list, current = {}) => list.map(([key, label, attributes]) => field(label, key, { ...attributes, value: current[key] }));

// edits returns the fields that differ from current. An emptied one returns to its default.
function edits(list, values, current = {}) {
  const edited = list.filter(([key]) => values[key].trim() !== String(current[key] ?? ""));
  return Object.fromEntries(edited.map(([key, , { type }, unset = null]) => {
    const text = values[key].trim();
    return [key, text === "" ? unset : type === "number" ? Number(text) : text];
  }));
}

function webhookEdits(values, current) {
  if (!values.url.trim()) return current ? null : undefined;
  const changes = edits(ofWebhook, values, current);
  for (const key of ["raw", "off", "rotate_secret"]) if (!!values[key] !== !!current?.[key]) changes[key] = values[key];
  if (values.secret.trim()) changes.secret = values.secret.trim();
  if (values.headers.trim()) changes.headers = pairsIn(values.headers);
  return Object.keys(changes).length > 0 ? changes : undefined;
}

export function editSettings({ queue, settings = {} }) {
  const { webhook } = settings;
  ask({
    title: ["Settings of ", name(queue)],
    body: [
      fields(inputs(ofQueue, settings)),
      more("Webhook", !!webhook, inputs(ofWebhook, webhook),
        field("Secret", "secret", { wide: true, placeholder: webhook ? "unchanged" : "whsec_…, or empty to have one made" }),
        field("Headers, one NAME=VALUE to a line", "headers", { tag: "textarea", rows: 2, wide: true, placeholder: webhook?.headers && `unchanged: ${Object.keys(webhook.headers).join(", ")}` }),
        checkbox("Send the payload itself, in place of the firing's JSON", "raw", webhook?.raw),
        webhook && checkbox("Off: send nothing", "off", webhook.off),
        webhook && checkbox("Rotate the secret; the old one signs too, for a day", "rotate_secret")),
    ],
    verb: "Save",
    async act(values) {
      const body = { ...edits(ofQueue, values, settings), webhook: webhookEdits(values, webhook) };
      if (Object.values(body).every((value) => value === undefined)) return "Nothing was changed.";
      if (body.webhook !== null) return save(queue, body);
      ask({
        title: "Remove the webhook?",
        body: paragraph("Its secret and headers cannot be had again. The queue's timers stay, and wait for a consumer."),
        verb: "Remove and save", danger: true, act: () => save(queue, body),
      });
    },
  });
}

async function save(queue, body) {
  const secret = (await callQueue("PATCH", queue, "", { body })).settings?.webhook?.secret;
  if (!secret) return "Saved.";
  ask({ title: "The webhook's secret", body: [paragraph("Give it to the receiver. It is not shown again."), html("pre", { id: "secret" }, secret)] });
}
