// Everything on the page is made here. Strings become text nodes, never markup.

export const $ = (selector) => document.querySelector(selector);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// What a user wrote is isolated, so that its direction marks cannot reorder its neighbours.
export const written = (text) => html("bdi", {}, text);

export const tag = (text, tone = "") => html("span", { class: `tag ${tone}` }, text);

export const legendItem = (tone, name, value) => html("li", { class: tone }, name, html("b", {}, value));

// say shows text in an element, and hides the element if there is none.
export function say(node, text) {
  if (node.textContent !== text) node.textContent = text;
  node.hidden = !text;
}

// update gives parent these children, and keeps the nodes that it can, so that
// a refresh takes away neither the focus, nor a selection, nor a click under way.
export function update(parent, children) {
  children.forEach((next, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(next);
    else if (old.cloneNode().isEqualNode(next.cloneNode())) update(old, [...next.childNodes]);
    else old.replaceWith(next);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}
