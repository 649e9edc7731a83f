// Everything on the page is made here. Strings become text nodes, never markup.

export const $ = (selector) => document.querySelector(selector);

const handlers = ["onclick", "oninput", "onsubmit"];

// A child that is left out still takes a place, so that update pairs its siblings as before.
const nodesOf = (children) => children.flat(Infinity).map((child) => (child instanceof Node ? child : new Text(child || "")));

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (handlers.includes(name)) node[name] = value;
    else if (value !== false && value !== undefined) node.setAttribute(name, value === true ? "" : value);
  }
  for (const child of nodesOf(children)) node.append(child);
  return node;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// update gives parent these children, and keeps the nodes that it can, so that
// a refresh takes away neither the focus, nor a selection, nor a click under way.
export function update(parent, ...children) {
  const nodes = nodesOf(children);
  nodes.forEach((next, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(next);
    else if (old.nodeName !== next.nodeName || old.id !== next.id) old.replaceWith(next);
    else if (old instanceof Element) patch(old, next);
    else if (old.data !== next.data) old.data = next.data;
  });
  while (parent.childNodes.length > nodes.length) parent.lastChild.remove();
}

function patch(old, next) {
  for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of handlers) old[name] = next[name];
  if (old.type === "search" && old.value !== next.value) old.value = next.value;
  update(old, [...next.childNodes]);
}
