// The summary: the headline figures, the findings and the dearest steps.

const KINDS = ["compute", "exchange", "sync", "host"];
const DEAREST_STEPS = 12;
const MOST_DIAGNOSTICS = 20;

const kindLabel = (kind) => element("span", { style: "white-space: nowrap" }, swatch(`var(--${kind})`), kind);

/** A bar in the colours of the kinds, as long as their sum is of `whole`. */
function shareBar(byKind, whole) {
  const parts = KINDS.filter((kind) => byKind[kind] > 0);
  const part = (kind) => element("div", { style: `width: ${(100 * byKind[kind]) / whole}%; background: var(--${kind})` });
  return element("div.shares", {}, parts.map(part));
}

function summaryView() {
  const { cycles, memory, machine, seconds, tile_mean, diagnostics } = data.result;
  const figure = (id, label, value, detail, style = "") =>
    element("div.card", {}, element("span.muted", {}, label), element(`strong${style}`, { id }, value), element("span.muted", {}, detail));
  const rate = `${scaled(data.flops / seconds, 1000, [" ", " k", " M", " G", " T", " P"])}FLOP/s of matrix work`;
  const fullest = `tile ${memory.max_tile}: ${grouped(memory.max_tile_bytes)} of ${grouped(machine.bytes_per_tile)} bytes`;
  const figures = element("div.figures", {},
    figure("total-cycles", "Cycles", grouped(cycles.total), `in ${counted(steps.length, "step")}`),
    figure("total-time", "Time", duration(seconds), `at ${short(machine.clock_hz).replace(/(\D?)$/, " $1")}Hz`),
    figure("peak-share", "Share of peak FLOPS", data.flops ? percent(data.peak_cycles, cycles.total) : "–", data.flops ? rate : "no convolution or matmul"),
    figure("fullest-tile", memory.fits ? "Fullest tile" : "Does not fit", percent(memory.max_tile_bytes, machine.bytes_per_tile), fullest, memory.fits ? "" : ".bad"));

  const split = (id, title, byKind, explanation) => {
    const entry = (kind) => element("span", {}, kindLabel(kind), " ", element("b", { id: `${id}-${kind}` }, grouped(byKind[kind])),
      element("span.muted", {}, ` ${percent(byKind[kind], cycles.total)}`));
    return card(title, element("span.muted", {}, explanation), shareBar(byKind, cycles.total), element("div.legend", {}, KINDS.filter((kind) => kind !== "host" || byKind.host).map(entry)));
  };

  const findings = data.findings.map(({ kind, title, detail, advice, step }) => {
    const onclick = () => (kind === "memory" ? showMemoryAt(step) : selectStep(step));
    return element("div.finding", {}, step != null && element("button", { onclick }, "Show"),
      element(kind === "memory" && !memory.fits ? "b.bad" : "b", {}, title), element("p", {}, detail), element("p.muted", {}, `Try: ${advice}`));
  });
  const dearest = steps.toSorted((a, b) => b.cycles - a.cycles).slice(0, DEAREST_STEPS).map((step) =>
    Object.assign([grouped(step.cycles), percent(step.cycles, cycles.total), kindLabel(step.kind), step.name], { choose: () => selectStep(step.index) }));
  const messages = diagnostics.slice(0, MOST_DIAGNOSTICS).map(({ severity, code, message, file, line }) =>
    element("div.finding", {}, element(severity === "error" ? "b.bad" : "b", {}, `${severity}[${code}]`), file && element("span.muted", {}, ` ${file}:${line}`), element("p", {}, message)));

  return element("div.stack", {}, figures,
    element("div.pair", {},
      split("cycles", "Where the cycles go", cycles, "along the slowest tiles"),
      split("mean", "The mean tile", tile_mean, "waiting counts as sync")),
    element("div.pair", {},
      card("Findings", null, findings.length ? findings : element("p.muted", {}, "Nothing stands out.")),
      card("Dearest steps", null, table(">><<", ["cycles", "share", "kind", "step"], dearest))),
    messages.length > 0 && card("Errors and warnings", element("span.muted", {}, grouped(diagnostics.length)), messages));
}
