// The sweep page: one figure against one key, with a line for each value of the others.

const MOST_LINES_NAMED = 500;
/** Points within so many pixels of one another cannot be told apart. */
const OVERLAP = 4;
const MOST_POINTS_IN_A_TIP = 6;
const MOST_POINTS_LISTED = 2000;

const keys = data.columns.slice(0, data.keys);
const [fitsColumn, errorColumn] = ["fits", "error"].map((name) => data.columns.lastIndexOf(name));
const figures = data.columns.slice(data.keys, fitsColumn);
const points = data.rows.filter((row) => row[data.keys] !== "");
const valuesOf = (column) => [...new Set(points.map((row) => row[column]))];
const formats = { seconds: duration, max_tile_bytes: size };

const picker = (id, names) =>
  element("select", { id, ariaLabel: id, onchange: ({ target }) => address.go({ [id]: target.value }) }, names.map((name) => element("option", { value: name }, name)));
const counts = keys.map((_, column) => valuesOf(column).length);
const [figurePicker, keyPicker] = [picker("figure", figures), picker("key", keys)];
const [legend, axisTitle] = [element("div.legend.long", { id: "lines" }), element("p.axis", { id: "axis" })];
let [lines, dots, places] = [new Map(), [], new Map()];

const settingsOf = (row, leftOut) => keys.flatMap((key, column) => (column === leftOut ? [] : `${key} = ${row[column]}`)).join(", ");

address.onchange = () => {
  figurePicker.selectedIndex = Math.max(figures.indexOf(address.get("figure")), 0);
  const across = keys.includes(address.get("key")) ? keys.indexOf(address.get("key")) : counts.indexOf(greatest(counts));
  keyPicker.selectedIndex = across;
  lines = Map.groupBy(points, (row) => settingsOf(row, across));
  const names = [...lines.keys()].filter(Boolean);
  refill(legend, names.slice(0, MOST_LINES_NAMED).map((name, line) => element("span", {}, swatch(hueOf(line)), name)),
    names.length > MOST_LINES_NAMED && element("b", {}, `and ${counted(names.length - MOST_LINES_NAMED, "more line")}, which their points name`));
  const axis = positions(valuesOf(across));
  places = axis.places;
  axisTitle.textContent = `${keys[across]}${axis.isLogarithmic ? " (logarithmic scale)" : ""}`;
  plot.redraw();
};

/** From 0 to 1 for each value: in order for words, and on a log scale for numbers that span much. */
function positions(values) {
  const numbers = values.map(Number);
  const [least, most] = [Math.min, Math.max].map((pick) => numbers.reduce((a, b) => pick(a, b), numbers[0]));
  const isNumeric = numbers.every(Number.isFinite) && most > least;
  const isLogarithmic = isNumeric && least > 0 && most >= 16 * least;
  const scale = isLogarithmic ? Math.log : (number) => number;
  const place = (index) =>
    isNumeric ? 0.03 + (0.94 * (scale(numbers[index]) - scale(least))) / (scale(most) - scale(least)) : (index + 0.5) / values.length;
  return { places: new Map(values.map((value, index) => [value, place(index)])), isLogarithmic };
}

function paintPlot(pen, width, height, colours) {
  const [across, column] = [keyPicker.selectedIndex, data.keys + figurePicker.selectedIndex];
  const format = formats[figures[figurePicker.selectedIndex]] ?? short;
  const heightOf = verticalAxis(pen, width, height, colours, 1.08 * greatest(points.map((row) => Number(row[column]))), format);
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

/** The nearest point and any that it overlaps, in the order in which they cover one another. */
function describePoints(x, y) {
  const away = (dot, from = { x, y }) => Math.hypot(dot.x - from.x, dot.y - from.y);
  const [nearest] = dots.filter((dot) => away(dot) < 9).sort((a, b) => away(a) - away(b));
  if (!nearest) return null;
  const [all, column] = [dots.filter((dot) => away(dot, nearest) < OVERLAP).reverse(), data.keys + figurePicker.selectedIndex];
  const entries = all.slice(0, MOST_POINTS_IN_A_TIP).map(({ row }) => `${settingsOf(row)}\n${data.columns[column]}: ${shown(row[column], column)}`);
  return [...entries, ...(all.length > entries.length ? [`and ${grouped(all.length - entries.length)} more`] : [])].join("\n\n");
}

const plot = drawing({ id: "plot", style: "height: 400px" }, paintPlot, describePoints);

const shown = (cell, column) =>
  column < data.keys || column >= fitsColumn || cell === "" ? cell : (formats[data.columns[column]] ?? grouped)(Number(cell));
const listed = data.rows.slice(0, MOST_POINTS_LISTED).map((row) => row.slice(0, errorColumn + 1).map(shown));
byId("subtitle").textContent = `A sweep of ${counted(data.rows.length, "point")}`;
byId("view").append(element("div.stack", {},
  card("Plot", [figurePicker, "against", keyPicker], plot, axisTitle, legend, note("A hollow point does not fit in memory.")),
  card("Points", null, element("div.scroll", { id: "points" }, table(">".repeat(errorColumn), data.columns.slice(0, errorColumn + 1), listed)))));
address.onchange();
