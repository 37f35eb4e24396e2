// Builds elements. A string only ever becomes a text node, so no name or log line can be markup.

export const POINTS = 45;

// `kind` is a tag with optional classes, as in "td.number".
export function el(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) element.setAttribute(name, value);
  }
  return element;
}

// Changes only what differs, so that focus, selection and scrolling outlive a refresh.
export function show(parent, ...children) {
  children.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(fresh);
    else if (!old.cloneNode().isEqualNode(fresh.cloneNode())) old.replaceWith(fresh);
    else if (!old.isEqualNode(fresh)) show(old, ...fresh.childNodes);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

// A heading that begins with ">" is aligned to the right.
export function table(headings, rows, whenEmpty) {
  if (rows.length === 0) return el("p.empty", whenEmpty);
  const heading = (text) => (text[0] === ">" ? el("th.number", text.slice(1)) : el("th", text));
  return el("table", el("thead", el("tr", headings.map(heading))), el("tbody", rows));
}

// The first series sets the scale and is filled. The newest point is at the right edge.
export function chart(colour, first, second) {
  const svg = (tag, attributes) =>
    set(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
  const top = Math.max(0, ...first);
  const x = (index) => POINTS - first.length + index;
  const y = (value) => (19 - (top && (16 * value) / top)).toFixed(1);
  const points = (series) => series.map((value, index) => `${x(index)},${y(value ?? 0)}`).join(" ");
  const picture = svg("svg", {
    class: top ? colour : "flat",
    viewBox: `0 0 ${POINTS - 1} 20`,
    preserveAspectRatio: "none",
    "aria-hidden": true,
  });
  picture.append(
    svg("line", { x1: 0, y1: 19, x2: POINTS - 1, y2: 19 }),
    svg("polygon", { points: `${x(0)},19 ${points(first)} ${POINTS - 1},19` }),
    svg("polyline", { points: points(first) }),
  );
  if (second) picture.append(svg("polyline", { class: "second", points: points(second) }));
  return picture;
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const whole = (number) => number.toLocaleString("en");
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const amount = (number) => (number == null ? "–" : compact.format(number.toFixed(1)));

export function millis(ms) {
  if (ms == null) return "–";
  return ms >= 1000 ? `${(ms / 1000).toFixed(1)} s` : `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;
}

export function span(ms) {
  const units = [[86400e3, "d"], [3600e3, "h"], [60e3, "min"]];
  const [size, unit] = units.find(([size]) => ms >= 2 * size) ?? [1e3, "s"];
  return `${Math.max(0, Math.floor(ms / size))} ${unit}`;
}
