// Helpers that build elements and format text. A string child always becomes a text node, never markup.

const SVG = "http://www.w3.org/2000/svg";

/** Creates an element from "tag.class.class", optional attributes, and children. */
function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  return fill(document.createElement(tag || "div"), classes, rest);
}

function svg(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  return fill(document.createElementNS(SVG, tag), classes, rest);
}

function fill(element, classes, rest) {
  element.classList.add(...classes.filter(Boolean));
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else element.setAttribute(key, value);
  }
  return put(element, rest);
}

/** Replaces an element's children. Lists are flattened, and what is false or absent is skipped. */
function put(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false) element.append(child);
  }
  return element;
}

const ICONS = {
  pass: "M3.5 8.5l3 3 6-7",
  fail: "M4 4l8 8M12 4l-8 8",
  "not-run": "M8 2a6 6 0 100 12A6 6 0 008 2zM3.8 12.2l8.4-8.4",
  inconclusive: "M5.5 5.8a2.5 2.5 0 114 2c-.9.7-1.5 1.1-1.5 2.2M8 12.8v.1",
  warning: "M8 2.5l6 11H2zM8 7v2.7M8 11.7v.1",
  error: "M8 2a6 6 0 100 12A6 6 0 008 2zM6 6l4 4M10 6l-4 4",
  copy: "M6 6h7.5v7.5H6zM10 3.5v-1H2.5V10h1",
  link: "M6.5 9.5l3-3M7 4.5l1-1a3 3 0 014.5 4.5l-1 1M9 11.5l-1 1A3 3 0 013.5 8l1-1",
  theme: "M13.5 9.5A6 6 0 016.5 2.5a6 6 0 107 7z",
  back: "M10 3L5 8l5 5",
};

function icon(name) {
  return svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));
}

/** Lets a long identifier wrap between its words. */
const breakable = (name) => name.split(/(?<=\w[._])(?=\D)|(?<=[a-z])(?=[A-Z])/).map((part, at) => [at > 0 && h("wbr"), part]);

const number = (value) => value.toLocaleString("en-US");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
const figure = (value) => (Math.abs(value) >= 1000 ? number(Math.round(value)) : String(+value.toPrecision(3)));
const sum = (values) => values.reduce((total, value) => total + value, 0);
const range = (start, end) => Array.from({ length: Math.max(end - start, 0) }, (_, at) => start + at);

function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** Formats a stored time in UTC, so that all readers of the page see the same time. */
function when(time, parts = { day: "numeric", month: "short", year: "numeric", timeStyle: true }) {
  const date = new Date(time);
  if (Number.isNaN(date.getTime())) return time ?? "an unknown time";
  const { timeStyle, ...day } = parts;
  const words = [Object.keys(day).length > 0 && date.toLocaleDateString("en-GB", { ...day, timeZone: "UTC" })];
  words.push(timeStyle && `${date.toISOString().slice(11, 16)}${day.year ? " UTC" : ""}`);
  return words.filter(Boolean).join(", ");
}

function card(title, about, ...content) {
  return h("section.card", h("h2", title), about && h("p.about", about), content);
}

/** A container that scrolls sideways if its content is too wide. The keyboard can scroll it too. */
function wide(label, ...content) {
  return h(".wide", { tabindex: 0, role: "group", "aria-label": label }, content);
}

function facts(pairs) {
  const rows = pairs.filter((pair) => pair && pair[1] != null && pair[1] !== "");
  return rows.length > 0 && h("dl.facts", rows.map(([name, value]) => [h("dt", name), h("dd", value)]));
}

function legend(...items) {
  return h("ul.legend", items.filter(Boolean).map(([kind, text]) => h("li", h(`span.key.${kind}`), text)));
}

function copyButton(label, symbol, text) {
  const words = h("span", { "aria-live": "polite" }, label);
  async function onclick() {
    words.textContent = (await copy(text())) ? "Copied" : "Not copied";
  }
  const reset = () => (words.textContent = label);
  return h("button.button", { type: "button", onclick, onblur: reset, onmouseenter: reset }, icon(symbol), words);
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A page that is served over plain HTTP has no Clipboard API, so fall back to execCommand.
    const write = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", write, { once: true });
    return document.execCommand("copy");
  }
}
