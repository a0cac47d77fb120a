// What every page needs: its data, its address, elements, numbers, colours and canvases.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

/** An element. Children that are strings become text, so nothing in the data is ever markup. */
function element(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const made = Object.assign(document.createElement(name), properties);
  made.classList.add(...classes);
  for (const child of children.flat(Infinity)) if (child != null && child !== false) made.append(child);
  return made;
}

const card = (title, controls, ...children) =>
  element("section.card", {}, element("div.bar", {}, element("h2", {}, title), controls), children);
const note = (text) => element("p.note", {}, text);
const swatch = (colour) => element("span.swatch", { style: `background: ${colour}` });

const button = (id, text, onclick, more = {}) => element("button", { id, onclick, ...more }, text);

/** Text that may wrap after the signs in a long name, and so never needs to within a word. */
const breakable = (text) =>
  typeof text === "string" ? text.split(/(?<=[/+])/).flatMap((part, index) => [index > 0 && element("wbr"), part]) : text;

/**
 * `alignment` has `<` or `>` for each column. A row may have `choose`, which a click calls, and
 * then has an `id`, by which it keeps the focus.
 */
function table(alignment, header, rows) {
  const cells = (tag, row) =>
    row.map((cell, column) => element(alignment[column] === ">" ? `${tag}.number` : `${tag}.name`, {}, breakable(cell)));
  const body = rows.map((row) => {
    const line = element(row.isChosen ? "tr.chosen" : "tr", {}, cells("td", row));
    if (!row.choose) return line;
    const onkeydown = (event) => event.key === "Enter" && event.target === line && row.choose();
    return Object.assign(line, { id: row.id, tabIndex: 0, onclick: row.choose, onkeydown });
  });
  const whole = element("table", {}, element("thead", {}, element("tr", {}, cells("th", header))), element("tbody", {}, body));
  return element("div.table", {}, whole);
}

/** Replaces what `holder` has, but keeps how far its table is scrolled, and what has the focus. */
function refill(holder, ...children) {
  const [focused, { scrollTop = 0, scrollLeft = 0 }] = [document.activeElement?.id, holder.querySelector(".table") ?? {}];
  holder.replaceChildren(...element("div", {}, children).childNodes);
  holder.querySelector(".table")?.scrollTo(scrollLeft, scrollTop);
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

/** The view is in the address after `#`, so that Back, reloading and links all work. */
const address = {
  get: (key) => new URLSearchParams(location.hash.slice(1)).get(key),
  /** The item of `list` whose place is the value of `key`, if any. */
  item: (key, list) => (/^\d+$/.test(address.get(key)) && list[address.get(key)]) || null,
  with(changes) {
    const keys = new URLSearchParams(location.hash.slice(1));
    for (const [key, value] of Object.entries(changes)) value == null ? keys.delete(key) : keys.set(key, value);
    return `#${keys}`;
  },
  /** Shows another view. A key that is `null` is dropped. */
  go(changes) {
    if (address.with(changes) !== address.with({})) history.pushState(null, "", address.with(changes));
    address.onchange();
  },
  /** Notes a small change to this view, which Back need not undo. */
  amend: (changes) => history.replaceState(null, "", address.with(changes)),
  onchange() {},
};
addEventListener("popstate", () => address.onchange());

const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
const greatest = (values) => values.reduce((most, value) => Math.max(most, value), 0);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const grouped = (number) => Math.round(number).toLocaleString("en-US");
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= step && unit + 1 < units.length; unit++) value /= step;
  return `${value >= 1000 ? grouped(value) : Number(value.toPrecision(3))}${units[unit]}`;
}
const size = (bytes) => scaled(bytes, 1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
const duration = (seconds) => scaled(seconds * 1e9, 1000, [" ns", " µs", " ms", " s"]);
const short = (number) => scaled(number, 1000, ["", "k", "M", "G", "T", "P"]);

/** Round numbers from `least` to `most`, about `count` of them. */
function ticks(least, most, count, leastStep = 0) {
  const rough = (most - least) / Math.max(count, 1) || 1;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(leastStep, power * [1, 2, 5, 10].find((times) => power * times >= rough));
  const first = Math.ceil(least / step);
  return Array.from({ length: Math.floor(most / step) - first + 1 }, (_, index) => (first + index) * step + 0);
}

/** The colours of the style sheet, as they are in the theme in force. */
function palette() {
  const probe = document.body.appendChild(element("span"));
  const names = ["card", "ink", "muted", "line", "accent", "bad", "compute", "exchange", "sync", "host", "waiting"];
  const colours = names.map((name) => {
    probe.style.color = `var(--${name})`;
    return [name, getComputedStyle(probe).color];
  });
  probe.remove();
  return Object.fromEntries(colours);
}
const channels = (colour) => colour.match(/[\d.]+/g).slice(0, 3).map(Number);
/** Neighbouring numbers get hues that are far apart. */
const hueOf = (number) => `hsl(${(215 + number * 137.508) % 360} 58% ${number % 2 ? 60 : 50}%)`;

/**
 * A canvas that paints itself when its size or the theme changes, and on `redraw()`.
 * `describe(x, y)` gives the text of a tooltip.
 */
function drawing(properties, paint, describe) {
  const canvas = element("canvas", { role: "img", ...properties });
  let frame = 0;
  const paintNow = () => {
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    frame = 0;
    if (!width || !height) return;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: "11px system-ui, sans-serif", textBaseline: "middle" });
    paint(pen, width, height, palette());
  };
  canvas.redraw = () => (frame ||= requestAnimationFrame(paintNow));
  new ResizeObserver(canvas.redraw).observe(canvas);
  canvas.addEventListener("pointermove", (event) => showTip(event, describe(event.offsetX, event.offsetY)));
  canvas.addEventListener("pointerleave", (event) => showTip(event, null));
  return canvas;
}

function write(pen, text, x, y, textAlign, fillStyle) {
  Object.assign(pen, { textAlign, fillStyle }).fillText(text, x, y);
}

function fill(pen, fillStyle, x, y, width, height) {
  Object.assign(pen, { fillStyle }).fillRect(x, y, width, height);
}

function showTip(event, text) {
  const tip = Object.assign(byId("tip"), { hidden: !text, textContent: text ?? "" });
  tip.style.left = `${clamp(event.clientX + 14, 0, innerWidth - tip.offsetWidth - 8)}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
}

const redrawAll = () => document.querySelectorAll("canvas").forEach((canvas) => canvas.redraw());
const darkSystem = matchMedia("(prefers-color-scheme: dark)");
darkSystem.onchange = redrawAll;
byId("theme").onclick = () => {
  const settings = document.documentElement.dataset;
  const isDark = settings.theme ? settings.theme === "dark" : darkSystem.matches;
  settings.theme = isDark ? "light" : "dark";
  redrawAll();
};
byId("title").append(element("bdi", {}, data.title));
document.title = `${data.title} · ipusim`;
