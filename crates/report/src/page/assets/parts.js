// The parts of a program that can be chosen: its steps, its layers and its loops.

const KINDS = ["compute", "exchange", "sync", "host"];

async function inflate(base64) {
  const bytes = Uint8Array.from(atob(base64), (symbol) => symbol.charCodeAt(0));
  const reader = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(reader).json();
}

/** The values of a list of counts and values, with zeros up to `length`. */
function expand(runs, length) {
  const values = new Float64Array(length);
  for (let at = 0, next = 0; at < runs.length; at += 2) values.fill(runs[at + 1], next, (next += runs[at]));
  return values;
}

const bulk = await inflate(data.bulk);
const totalCycles = data.result.cycles.total;
const tileCount = sum(bulk.by_tile.filter((_, at) => at % 2 === 0));
const loadsOf = (step) => (step.expanded ??= expand(step.loads, tileCount));

/** Each part has its `type` and `index`, which the address names it by, and its `steps`. */
const numbered = (type, list) => list.map((one, index) => ({ ...one, type, index, steps: [] }));
const [layers, loops, buffers] = [numbered("layer", bulk.layers), numbered("loop", bulk.loops), numbered("tensor", bulk.buffers)];
const steps = numbered("step", data.result.steps.map((step, index) => ({ ...step, ...bulk.steps[index] })));

/** A loop and those round it, the outermost first. */
const nestOf = (loop) => (loop == null ? [] : [...nestOf(loops[loop].within), loops[loop]]);
for (const step of steps) {
  Object.assign(step, { layer: layers[step.layer], loops: nestOf(step.within) });
  for (const part of [step, step.layer, ...step.loops]) part.steps.push(step);
}
for (const layer of layers) layer.cycles = sum(layer.steps.map((step) => step.cycles));

const cyclesByKind = (some) => Object.fromEntries(KINDS.map((kind) => [kind, sum(some.map((step) => (step.kind === kind ? step.cycles : 0)))]));
const costliestFirst = (parts) => parts.toSorted((a, b) => b.cycles - a.cycles);
const share = (cycles) => percent(cycles, totalCycles);

const chosenPart = () => address.item("step", steps) ?? address.item("layer", layers) ?? address.item("loop", loops);
/** The keys of the address that choose `part`, or none. */
const choosing = (part) => ({ step: null, layer: null, loop: null, op: null, ...(part && { [part.type]: part.index }) });
const choose = (part) => address.go(choosing(part));
/** A row of the table called `list` that chooses `part`. */
const rowFor = (list, part, cells) =>
  Object.assign(cells, { id: `${list}-${part.type}-${part.index}`, choose: () => choose(part), isChosen: part === chosenPart() });

/** Scrolls the table in `holder`, and nothing else, until its chosen row is in sight. */
function scrollToChosen(holder) {
  const [box, row] = [holder.querySelector(".table"), holder.querySelector("tr.chosen")];
  const isAway = row && (row.offsetTop < box.scrollTop || row.offsetTop + row.offsetHeight > box.scrollTop + box.clientHeight);
  if (isAway) box.scrollTop = row.offsetTop - box.clientHeight / 2;
}

const isAliveIn = (buffer, { time }) => buffer.alive.some(([first, last]) => first <= time && time <= last);
const describeTensor = ({ dtype, shape }) => `${dtype} [${shape.join(", ")}]`;
const tensorsByName = Map.groupBy(buffers.filter((one) => one.shape), (one) => one.name);

/** The tensor that `step` knows by this name, if it takes memory. */
function tensorNamed(name, step) {
  const found = tensorsByName.get(name) ?? [];
  return found.find((one) => step && isAliveIn(one, step)) ?? found[0];
}

/** A link to the view that `changes` make of this one. */
function link(text, changes) {
  const onclick = (event) => {
    event.stopPropagation();
    if (event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    address.go(changes);
  };
  return element("a", { href: address.with(changes), onclick }, breakable(text));
}

function tensorLink(name, step) {
  const tensor = tensorNamed(name, step);
  return tensor ? link(name, { tab: "layouts", tensor: tensor.index }) : name;
}

/** A layer's op, unless its name says it. */
const opTag = ({ name, op }) => !name.startsWith(op) && [" ", element("span.tag", {}, op)];
const kindLabel = (kind) => element("span", { style: "white-space: nowrap" }, swatch(`var(--${kind})`), kind);

/** A bar in the colours of the kinds, as long as their sum is of `whole`. */
function shareBar(byKind, whole) {
  const parts = KINDS.filter((kind) => byKind[kind] > 0);
  const part = (kind) => element("div", { style: `width: ${(100 * byKind[kind]) / whole}%; background: var(--${kind})` });
  return element("div.shares", {}, parts.map(part));
}
