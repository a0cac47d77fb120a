// The profile page: its data, its tabs, and the panel that explains a step.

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
const steps = data.result.steps.map((step, index) => ({ ...step, ...bulk.steps[index], index }));
const tileCount = sum(bulk.by_tile.filter((_, at) => at % 2 === 0));
const loadsOf = (step) => (step.expanded ??= expand(step.loads, tileCount));

const TABS = { summary: summaryView, timeline: timelineView, memory: memoryView, layouts: layoutsView, steps: treeView };
const views = {};
let selected = null;

function showTab(name) {
  views[name] ??= TABS[name]();
  byId("view").replaceChildren(views[name]);
  byId("tip").hidden = true;
  for (const tab of byId("tabs").children) tab.ariaSelected = tab.id === `tab-${name}`;
  redrawAll();
  return views[name];
}

function selectStep(index) {
  const step = (selected = steps[index]);
  redrawAll();
  byId("detail").hidden = !step;
  if (!step) return;
  const section = ({ title, text, alignment, rows }) =>
    [title && element("h3", {}, title), rows.length > 0 && table(alignment, rows[0], rows.slice(1)), text && element("p", {}, text)];
  const [overview, ...rest] = step.sections.map(section);
  const button = (text, onclick, more = {}) => element("button", { onclick, ...more }, text);
  const chart = step.tile != null && barChart({
    id: "loads", label: "tile", height: 120, format: short,
    state: () => ({ values: loadsOf(step), colour: step.kind }),
    describe: (tile) => `Tile ${tile}\n${counted(loadsOf(step)[tile], "cycle")}`,
  });
  byId("detail").replaceChildren(element("div", {},
    element("div.bar", {}, element("h2", { id: "step-name" }, step.name), button("✕", () => selectStep(null), { ariaLabel: "Close" })),
    element("div.bar", {}, element("b", { id: "step-kind" }, kindLabel(step.kind)),
      button("‹", () => selectStep(index - 1), { disabled: index === 0, ariaLabel: "The step before" }),
      button("›", () => selectStep(index + 1), { disabled: index === steps.length - 1, ariaLabel: "The step after" }),
      button("On the timeline", () => showTab("timeline").reveal(step)),
      button("What is alive", () => showMemoryAt(index))),
    element("div", { id: "explanation" }, overview, chart, rest)));
  byId("detail").scrollTop = 0;
}

const { machine, replicas } = data.result;
const copies = replicas ? `, ${counted(replicas, "replica")} (one is shown)` : "";
byId("subtitle").textContent = `${machine.name}: ${counted(machine.ipus, "IPU")} of ${counted(machine.tiles_per_ipu, "tile")}${copies}`;
byId("tabs").append(...Object.keys(TABS).map((name) =>
  element("button", { id: `tab-${name}`, role: "tab", onclick: () => showTab(name) }, name[0].toUpperCase() + name.slice(1))));
addEventListener("keydown", (event) => event.key === "Escape" && selectStep(null));
showTab("summary");
