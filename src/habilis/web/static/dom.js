// Building elements. Strings become text, never markup, except through `markup`.

const SVG = "http://www.w3.org/2000/svg";
// Marks that reorder text, with which code or a question could read as something else.
const REORDERING = /[\u202a-\u202e\u2066-\u2069]/g;
const ICONS = {
  axe: "M12 2l4.5 6.5L19 16l-3.5 6h-7L5 16l2.5-7.5zM12 2l-1 9 2 5-1 6M7.5 8.5L11 11l5.5-2.5M5 16l8 0h6",
  plus: "M12 5v14M5 12h14",
  library: "M4 4h6v6H4zM14 4h6v6h-6zM4 14h6v6H4zM14 14h6v6h-6z",
  menu: "M4 7h16M4 12h16M4 17h16",
  send: "M12 19V5M6 11l6-6 6 6",
  stop: "M8 8h8v8H8z",
  attach: "M20 11l-8 8a5 5 0 01-7-7l8-8a3.3 3.3 0 015 5l-8 8a1.7 1.7 0 01-2.5-2.5L15 7",
  done: "M5 12.5l4.5 4.5L19 7.5",
  failed: "M6 6l12 12M18 6L6 18",
  waiting: "M9 6v12M15 6v12",
  running: "M12 3a9 9 0 11-9 9",
  clock: "M12 3a9 9 0 100 18 9 9 0 000-18zM12 7v5l3 2",
  bin: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  file: "M6 3h8l4 4v14H6zM14 3v4h4",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  shield: "M12 3l8 3v6c0 4.5-3.5 8-8 9-4.5-1-8-4.5-8-9V6zM12 8v5M12 16v.1",
  search: "M11 4a7 7 0 100 14 7 7 0 000-14zM16 16l5 5",
};

const plain = (text) => text.replace(REORDERING, (c) => `\\u${c.charCodeAt(0).toString(16)}`);
const present = (children) =>
  children
    .flat(Infinity)
    .filter(Boolean)
    .map((child) => (typeof child === "string" ? plain(child) : child));

/** h("button.primary", { onclick }, "Text"). Children that are false or empty are skipped. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = tag.startsWith("svg:")
    ? document.createElementNS(SVG, tag.slice(4))
    : document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

/** For the HTML that the server made from Markdown or code, and nothing else. */
export function markup(element, html) {
  element.innerHTML = plain(html);
  return element;
}

export const code = (html) => markup(h("pre.code", { tabindex: 0 }), html);

export const icon = (name) =>
  h(
    `svg:svg.icon.${name}`,
    { viewBox: "0 0 24 24", "aria-hidden": "true" },
    h("svg:path", { d: ICONS[name] }),
  );

export const iconButton = (name, label, onclick) =>
  h(
    "button.quiet.square",
    { type: "button", title: label, "aria-label": label, onclick },
    icon(name),
  );

/** Redraw only the children whose data changed, so that selection, focus and images stay. */
export function patch(parent, entries) {
  const before = parent.drawn ?? new Map();
  parent.drawn = new Map();
  for (const [key, data, draw] of entries) {
    const [old, json] = [before.get(key), JSON.stringify(data)];
    parent.drawn.set(key, old?.json === json ? old : { json, node: draw(old?.node) });
  }
  for (const [key, { node }] of before) if (parent.drawn.get(key)?.node !== node) node.remove();
  [...parent.drawn.values()].forEach(({ node }, place) => {
    if (parent.children[place] !== node) parent.insertBefore(node, parent.children[place] ?? null);
  });
  return parent;
}

/** Safari ends a composition before its Enter arrives, and marks that key only by this code. */
export const isComposing = (event) => event.isComposing || event.keyCode === 229;
