// Questions, forms, and word of how a change went.
import { $, html } from "./dom.js";
import { refresh } from "./live.js";
import { button } from "./parts.js";

const dialog = $("#ask");
dialog.addEventListener("close", () => dialog.open || dialog.replaceChildren());

let toastTimeout;

export function toast(content, tone = "") {
  const node = $("#toast");
  node.replaceChildren(...[content].flat());
  node.className = tone;
  node.hidePopover(); // so that it is shown anew, above any dialog
  node.showPopover();
  clearTimeout(toastTimeout);
  toastTimeout = setTimeout(hideToast, tone ? 12_000 : 6000);
}

function hideToast() {
  $("#toast").hidePopover();
  $("#toast").replaceChildren();
}

export function closeDialog() {
  dialog.close();
  hideToast();
}

// attempt runs something that needs no question. What it returns, or throws, is told.
export async function attempt(act) {
  try {
    const outcome = await act();
    if (outcome) toast(outcome);
  } catch (error) {
    toast(error.message, "red");
  }
}

// ask opens a form. On its verb it calls act with the fields' values, and tells what that returns.
// An error is shown in the form, which stays as it was typed. With no verb, there is only something to read.
export function ask({ title, body, verb, danger, act, oninput }) {
  hideToast();
  const problem = html("p", { class: "notice red", role: "alert", hidden: true });
  const submit = html("button", { class: danger ? "primary danger" : "primary" }, verb);
  const cancel = button(verb ? "Cancel" : "Close", () => dialog.close());
  const values = () => Object.fromEntries([...form.querySelectorAll("[name]")].map((e) => [e.name, e.type === "checkbox" ? e.checked : e.value]));
  const onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      const outcome = await act(values());
      if (form.isConnected) dialog.close(); // unless act has put another in its place
      if (outcome) toast(outcome);
    } catch (error) {
      if (!form.isConnected) toast(error.message, "red");
      problem.textContent = error.message;
      problem.hidden = false;
      problem.scrollIntoView({ block: "nearest" });
    }
    submit.disabled = false;
    refresh();
  };
  const form = html("form", { onsubmit, oninput: () => oninput?.(values()), autocomplete: "off" },
    html("h2", { id: "ask-title" }, title), body, problem, html("div", { class: "controls" }, cancel, verb && submit));
  dialog.replaceChildren(form);
  if (!dialog.open) dialog.showModal();
  // Enter alone never destroys anything.
  (danger || !verb ? cancel : form.querySelector("input") ?? submit).focus();
}

export const paragraph = (...content) => html("p", {}, content);
export const fields = (...content) => html("div", { class: "fields" }, content);
export const more = (summary, open, ...content) => html("details", { open }, html("summary", {}, summary), fields(content));

export const field = (label, name, { wide, tag = "input", options = [], ...attributes } = {}) =>
  html("label", { class: wide && "wide" }, label,
    html(tag, { name, spellcheck: "false", autocapitalize: "off", ...attributes }, options.map((option) => html("option", {}, option))));

export const checkbox = (label, name, checked) => html("label", { class: "wide check" }, html("input", { type: "checkbox", name, checked: !!checked }), label);

export const wholeNumber = { type: "number", min: 0, step: 1 };
