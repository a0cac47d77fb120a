// The sweep page: one figure against one key, with a line for each value of the others.

const MOST_LINES_NAMED = 24;
const MOST_POINTS_LISTED = 2000;

const keys = data.columns.slice(0, data.keys);
const [fitsColumn, errorColumn] = ["fits", "error"].map((name) => data.columns.lastIndexOf(name));
const figures = data.columns.slice(data.keys, fitsColumn);
const points = data.rows.filter((row) => row[data.keys] !== "");
const valuesOf = (column) => [...new Set(points.map((row) => row[column]))];
const formats = { seconds: duration, max_tile_bytes: size };

const picker = (id, names, selectedIndex) =>
  Object.assign(element("select", { id, ariaLabel: id, onchange: update }, names.map((name) => element("option", {}, name))), { selectedIndex });
const counts = keys.map((_, column) => valuesOf(column).length);
const [figurePicker, keyPicker] = [picker("figure", figures, 0), picker("key", keys, counts.indexOf(greatest(counts)))];
const legend = element("div.legend", { id: "lines" });
let [lines, dots] = [new Map(), []];

const settingsOf = (row, leftOut) => keys.flatMap((key, column) => (column === leftOut ? [] : `${key} = ${row[column]}`)).join(", ");

function update() {
  lines = Map.groupBy(points, (row) => settingsOf(row, keyPicker.selectedIndex));
  const names = [...lines.keys()].filter(Boolean).slice(0, MOST_LINES_NAMED);
  legend.replaceChildren(...names.map((name, line) => element("span", {}, swatch(hueOf(line)), name)));
  plot.redraw();
}

/** From 0 to 1 for each value: in order for words, and on a log scale for numbers that span much. */
function positions(values) {
  const numbers = values.map(Number);
  if (!values.length) return new Map();
  const [least, most] = [Math.min, Math.max].map((pick) => numbers.reduce((a, b) => pick(a, b)));
  const scale = least > 0 && most >= 16 * least ? Math.log : (number) => number;
  const place = (index) =>
    numbers.every(Number.isFinite) && most > least
      ? 0.03 + (0.94 * (scale(numbers[index]) - scale(least))) / (scale(most) - scale(least))
      : (index + 0.5) / values.length;
  return new Map(values.map((value, index) => [value, place(index)]));
}

function paintPlot(pen, width, height, colours) {
  const [across, column] = [keyPicker.selectedIndex, data.keys + figurePicker.selectedIndex];
  const format = formats[figures[figurePicker.selectedIndex]] ?? short;
  const heightOf = verticalAxis(pen, width, height, colours, 1.08 * greatest(points.map((row) => Number(row[column]))), format);
  const places = positions(valuesOf(across));
  const xOf = (value) => MARGIN.left + places.get(value) * (width - MARGIN.left - MARGIN.right);
  let free = 0;
  for (const value of [...places.keys()].sort((a, b) => xOf(a) - xOf(b))) {
    const half = pen.measureText(value).width / 2 + 4;
    if (xOf(value) - half < free) continue;
    write(pen, value, xOf(value), height - 10, "center", colours.muted);
    free = xOf(value) + half;
  }
  dots = [...lines.values()].flatMap((rows, line) => {
    const own = rows.map((row) => ({ x: xOf(row[across]), y: heightOf(Number(row[column])), row })).sort((a, b) => a.x - b.x);
    Object.assign(pen, { strokeStyle: hueOf(line), lineWidth: 2 }).beginPath();
    own.forEach(({ x, y }) => pen.lineTo(x, y));
    pen.stroke();
    for (const { x, y, row } of own) {
      Object.assign(pen, { fillStyle: row[fitsColumn] === "true" ? hueOf(line) : colours.card }).beginPath();
      pen.arc(x, y, 4, 0, 2 * Math.PI);
      pen.fill();
      pen.stroke();
    }
    return own;
  });
}

const plot = drawing({ id: "plot", style: "height: 400px" }, paintPlot, (x, y) => {
  const row = dots.find((dot) => Math.hypot(dot.x - x, dot.y - y) < 9)?.row;
  return row && `${settingsOf(row)}\n${figures[figurePicker.selectedIndex]}: ${row[data.keys + figurePicker.selectedIndex]}`;
});

const shown = (cell, column) =>
  column < data.keys || column >= fitsColumn || cell === "" ? cell : (formats[data.columns[column]] ?? grouped)(Number(cell));
const listed = data.rows.slice(0, MOST_POINTS_LISTED).map((row) => row.slice(0, errorColumn + 1).map(shown));
byId("subtitle").textContent = `A sweep of ${counted(data.rows.length, "point")}`;
byId("view").append(element("div.stack", {},
  card("Plot", [figurePicker, "against", keyPicker], plot, legend, note("A hollow point does not fit in memory.")),
  card("Points", null, element("div.scroll", { id: "points" }, table(">".repeat(errorColumn), data.columns.slice(0, errorColumn + 1), listed)))));
update();
