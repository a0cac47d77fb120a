// The panel, which explains the step, the layer or the loop that is chosen.

const MOST_PANEL_ROWS = 100;

const heading = (text) => element("h3", {}, text);
const facts = (pairs) => element("dl", {}, pairs.filter(Boolean).map(([term, ...rest]) => [element("dt", {}, term), element("dd", {}, rest)]));
const cost = ({ cycles }) => `${counted(cycles, "cycle")}, ${share(cycles)} of the total`;
const partLink = (part) => link(part.name || part.op, choosing(part));

function layerTable(list, some) {
  const rows = costliestFirst(some).slice(0, MOST_PANEL_ROWS).map((one) => rowFor(list, one, [grouped(one.cycles), share(one.cycles), [breakable(one.name), opTag(one)]]));
  return [table(">><", ["cycles", "share", "layer"], rows), some.length > rows.length && note(`The ${rows.length} costliest of ${grouped(some.length)}.`)];
}

/** The loops round some steps, as an entry for `facts`. */
function loopFact(step) {
  const own = step.loops.filter((loop) => loop.is_users);
  return own.length > 0 && ["Loop", own.map((loop) => element("div", {}, partLink(loop), `, ${counted(loop.rounds, "round")}`))];
}

function planFact({ steps }) {
  const plans = [...new Set(steps.map((step) => step.plan).filter(Boolean))];
  return plans.length > 0 && ["Plan", plans.map((plan) => element("div", {}, link(plan, choosing(steps.find((step) => step.plan === plan)))))];
}

function stepPanel(step) {
  const section = ({ title, text, alignment, rows: [header, ...rows] }) => {
    const linked = rows.map((row) => row.map((cell, column) => (header[column] === "tensor" ? tensorLink(cell, step) : cell)));
    return [title && heading(title), header && table(alignment, header, linked), text && element("p", {}, text)];
  };
  const [overview, ...rest] = step.sections.map(section);
  const chart = step.tile != null && barChart({
    id: "loads", label: "tile", height: 120, format: short,
    state: () => ({ values: loadsOf(step), colour: step.kind }),
    describe: (tile) => `Tile ${tile}\n${counted(loadsOf(step)[tile], "cycle")}`,
  });
  const { layer } = step;
  return {
    label: kindLabel(step.kind),
    body: [
      facts([["Layer", element("span", { id: "step-layer" }, partLink(layer)), opTag(layer), element("div", {}, cost(layer))], planFact(layer), loopFact(step)]),
      element("div", { id: "explanation" }, overview, chart, rest),
    ],
  };
}

function layerPanel(layer) {
  const [first] = layer.steps;
  const operands = (term, list) => list.length > 0 &&
    [term, list.map((one) => element("div", {}, element("span.whole", {}, describeTensor(one)), " ", one.name && tensorLink(one.name, first)))];
  const runs = Math.min(...new Set(layer.steps.map((step) => step.runs)));
  const rounds = loops.filter((loop) => loop.layer === layer.index && !loop.is_users);
  const rows = layer.steps.slice(0, MOST_PANEL_ROWS).map((step) => rowFor("part", step,
    [grouped(step.cycles), percent(step.cycles, layer.cycles), kindLabel(step.kind), step.name.replace(`${layer.name}/`, "")]));
  return {
    label: layer.op,
    body: [
      facts([
        ["Total", element("span", { id: "layer-total" }, cost(layer))],
        runs > 1 && ["Runs", `${grouped(runs)}, of ${counted(layer.cycles / runs, "cycle")} each`],
        operands("Reads", layer.inputs), operands("Makes", layer.results), planFact(layer),
        ...rounds.map((loop) => ["Rounds", `${grouped(loop.rounds / loop.entries)}, of ${counted(loop.each, "cycle")} each`]),
        loopFact(first),
      ]),
      shareBar(cyclesByKind(layer.steps), layer.cycles),
      heading("Its steps, in order"), table(">><<", ["cycles", "share", "kind", "step"], rows),
    ],
  };
}

function loopPanel(loop) {
  const entered = loop.entries > 1 ? `, over the ${grouped(loop.entries)} times that it is entered` : "";
  return {
    label: "loop",
    body: [
      facts([["Total", cost(loop)], ["Rounds", grouped(loop.rounds), entered], ["A round", counted(loop.each, "cycle")], loopFact({ loops: nestOf(loop.within) })]),
      shareBar(cyclesByKind(loop.steps), sum(loop.steps.map((step) => step.cycles))),
      heading("Its layers, over all the rounds"), layerTable("inner", [...new Set(loop.steps.map((step) => step.layer))]),
    ],
  };
}

function partPanel(part) {
  const { label, body } = { step: stepPanel, layer: layerPanel, loop: loopPanel }[part.type](part);
  const fullest = part.steps.toSorted((a, b) => b.live - a.live)[0];
  const span = spanOf(part);
  const showSpan = () => address.go({ tab: "timeline", cycles: span.join("-"), tiles: null });
  return [
    element("div.bar", {}, element("b", { id: "step-kind" }, label),
      button("on-timeline", part.type === "loop" ? "One round on the timeline" : "On the timeline", showSpan, { disabled: !span }),
      fullest && button("what-is-alive", "What is alive", () => address.go({ tab: "memory", at: fullest.index }))),
    !span && element("p.warning", { id: "not-drawn" }, `It is not on the timeline, which stops after ${counted(bulk.moments.length, "step")}.`),
    body,
  ];
}

/** They keep their place in the corner, so that one can be clicked again and again. */
function neighbourButtons({ type, index }) {
  const siblings = { step: steps, layer: layers }[type];
  return siblings && [["before", "‹", -1], ["after", "›", 1]].map(([id, text, by]) =>
    button(id, text, () => choose(siblings[index + by]), { disabled: !siblings[index + by], ariaLabel: `The ${type} ${id}` }));
}

let panelShows;

/** With no part chosen it lists the layers, or those of one op. */
function updatePanel() {
  const [part, op, panel] = [chosenPart(), address.get("op"), byId("detail")];
  if ((part ?? op) === panelShows) return;
  panelShows = part ?? op;
  panel.classList.toggle("open", !!panelShows);
  const title = part ? part.name || part.op : op ? `Layers of ${op}` : "Costliest layers";
  refill(panel,
    element("div.bar", {}, element("h2", { id: panelShows ? "step-name" : "all-layers", tabIndex: -1 }, breakable(title)),
      part && neighbourButtons(part), panelShows && button("close", "✕", () => choose(null), { ariaLabel: "Close" })),
    part ? partPanel(part) : layerTable("all", layers.filter((layer) => !op || layer.op === op)));
  panel.scrollTop = 0;
}
