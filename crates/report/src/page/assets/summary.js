// The summary: the headline figures, the findings, and what the chips, the loops, the ops and the costliest steps take.

const MOST_DIAGNOSTICS = 20;
const MOST_LOOPS = 12;

function findingsCard() {
  const findings = data.findings.map(({ kind, title, detail, advice, step, tensor }, index) => {
    const show = () => (kind === "memory" ? address.go({ tab: "memory", tile: null, at: null }) : choose(steps[step]));
    return element("div.finding", {}, step != null && button(`finding-${index}`, "Show", show),
      element(kind === "memory" && !data.result.memory.fits ? "b.bad" : "b", {}, breakable(title)), element("p", {}, breakable(detail)),
      tensorNamed(tensor, steps[step]) && element("p.tensor", {}, "See the layout of ", tensorLink(tensor, steps[step]), "."),
      element("p.muted", {}, `Try: ${advice}`));
  });
  return card("Findings", null, findings.length ? findings : element("p.muted", {}, "Nothing stands out."));
}

function loopsCard() {
  const own = costliestFirst(loops.filter((loop) => loop.is_users && loop.rounds > 0));
  const rows = own.slice(0, MOST_LOOPS).map((loop) => rowFor("summary", loop, [grouped(loop.cycles), share(loop.cycles), grouped(loop.rounds), grouped(loop.each), loop.name]));
  const more = own.length > rows.length && element("span.muted", {}, `the ${rows.length} costliest of ${grouped(own.length)}`);
  return own.length > 0 && Object.assign(card("Loops", more, table(">>>><", ["cycles", "share", "rounds", "a round", "loop"], rows)), { id: "loops" });
}

function chipsCard() {
  if (!data.chips) return null;
  const { headline, header, rows } = data.chips;
  const each = data.result.ipus ?? data.result.stages;
  const bar = ({ cycles, link_cycles = 0 }) => shareBar({ compute: cycles - link_cycles, exchange: link_cycles, sync: 0, host: 0 }, data.result.cycles.total);
  const lines = rows.map((row, chip) => [...row.slice(0, -1), bar(each[chip]), breakable(row.at(-1))]);
  return Object.assign(card("Chips", element("span.muted", {}, headline), table(">>>>>>><<", [...header.slice(0, -1), "own work, links", header.at(-1)], lines)), { id: "chips" });
}

function opsCard() {
  const rows = data.ops.map((total) => Object.assign(
    [total.op, grouped(total.layers), grouped(total.cycles), share(total.cycles), share(total.copies), share(total.exchange), shareBar(total, data.ops[0].cycles)],
    { id: `op-${total.op}`, choose: () => address.go({ ...choosing(null), op: total.op }), isChosen: address.get("op") === total.op }));
  const copies = element("span.muted", {}, `copies within tiles take ${share(sum(data.ops.map((total) => total.copies)))} in all`);
  return Object.assign(card("Ops", copies, table("<>>>>><", ["op", "count", "cycles", "share", "in copies", "in exchange", ""], rows)), { id: "ops" });
}

function costliestCard() {
  const rows = data.costliest.map(({ step: index, count, cycles }) => {
    const step = steps[index];
    const name = [breakable(step.name), count > 1 && element("span.muted", {}, ` and ${grouped(count - 1)} like it`)];
    return rowFor("costliest", step, [grouped(cycles), share(cycles), grouped(step.runs), kindLabel(step.kind), step.basis, name]);
  });
  return Object.assign(card("Costliest steps", null, table(">>><<<", ["cycles", "share", "runs", "kind", "basis", "step"], rows)), { id: "costliest" });
}

function summaryView() {
  const { cycles, memory, machine, seconds, tile_mean, diagnostics } = data.result;
  const figure = (id, label, value, detail, style = "") =>
    element("div.card", {}, element("span.muted", {}, label), element(`strong${style}`, { id }, value), element("span.muted", {}, detail));
  const rate = `${scaled(data.flops / seconds, 1000, [" ", " k", " M", " G", " T", " P"])}FLOP/s of matrix work`;
  const fullest = `tile ${memory.max_tile}: ${grouped(memory.max_tile_bytes)} of ${grouped(machine.bytes_per_tile)} bytes. Without gaps, no tile has over ${grouped(memory.max_tile_live_bytes)}`;
  const verdict = memory.fits ? "Fullest tile" : `Does not fit: ${counted(tilesOver, "tile")} over`;
  const figures = element("div.figures", {},
    figure("total-cycles", "Cycles", grouped(cycles.total), `in ${counted(steps.length, "step")}`),
    figure("total-time", "Time", duration(seconds), `at ${short(machine.clock_hz).replace(/(\D?)$/, " $1")}Hz`),
    figure("peak-share", "Share of peak FLOPS", data.flops ? percent(data.peak_cycles, cycles.total) : "–", data.flops ? rate : "no convolution or matmul"),
    figure("fullest-tile", verdict, percent(memory.max_tile_bytes, machine.bytes_per_tile), fullest, memory.fits ? "" : ".bad"));

  const split = (id, title, byKind, explanation) => {
    const entry = (kind) => element("span", {}, kindLabel(kind), " ", element("b", { id: `${id}-${kind}` }, grouped(byKind[kind])),
      element("span.muted", {}, ` ${percent(byKind[kind], cycles.total)}`));
    return card(title, element("span.muted", {}, explanation), shareBar(byKind, cycles.total), element("div.legend", {}, KINDS.filter((kind) => kind !== "host" || byKind.host).map(entry)));
  };

  const messages = diagnostics.slice(0, MOST_DIAGNOSTICS).map(({ severity, code, message, file, line }) =>
    element("div.finding", {}, element(severity === "error" ? "b.bad" : "b", {}, `${severity}[${code}]`), file && element("span.muted", {}, ` ${file}:${line}`), element("p", {}, message)));

  const view = element("div.stack");
  const update = () => refill(view, figures, chipsCard(), loopsCard(),
    element("div.pair", {},
      split("cycles", "Where the cycles go", cycles, "along the slowest tiles"),
      split("mean", "The mean tile", tile_mean, "waiting counts as sync")),
    findingsCard(), opsCard(), costliestCard(),
    card("What the cycles rest on", element("span.muted", { id: "unchecked-share" }, data.basis.headline),
      table("<>><", ["basis", "cycles", "share", "meaning"], data.basis.rows)),
    messages.length > 0 && card("Errors and warnings", element("span.muted", {}, grouped(diagnostics.length)), messages));
  return Object.assign(view, { update });
}
