// Memory: on each tile, over the program, and what is alive at a step.

const MOST_BUFFERS_LISTED = 200;

const neededByTile = expand(bulk.by_tile, tileCount);
const tilesOver = neededByTile.filter((bytes) => bytes > data.result.machine.bytes_per_tile).length;

/** One value of a list of counts and values. */
function valueAt(runs, index) {
  for (let at = 0; at < runs.length; at += 2) if ((index -= runs[at]) < 0) return runs[at + 1];
  return 0;
}

/** What a tile holds, or with `null` all of them: each thing with its `own` bytes, and the sum at each step. */
function holdings(tile) {
  const on = (runs) => (tile == null ? sum(expand(runs, tileCount)) : valueAt(runs, tile));
  const ownOf = (one) => (tile == null ? one.bytes : one.shape ? on(bulk.pictures[one.picture].slots) * one.element_bytes : on(one.blocks));
  const fixed = bulk.fixed.map(([name, runs]) =>
    ({ name: name.replace("_", " "), category: "throughout", own: on(runs), bytes: sum(expand(runs, tileCount)), alive: [[0, Infinity]] }));
  const things = [...buffers.map((one) => ({ ...one, own: ownOf(one) })), ...fixed].filter((one) => one.own > 0);
  const last = greatest(steps.map((step) => step.time));
  const alive = new Float64Array(last + 2);
  for (const { own, alive: stretches } of things) {
    for (const [from, to] of stretches) (alive[from] += own), (alive[Math.min(to, last) + 1] -= own);
  }
  for (let time = 1; time <= last; time++) alive[time] += alive[time - 1];
  const values = steps.map((step) => alive[step.time]);
  return { tile, things, values, peak: values.indexOf(greatest(values)) };
}

function memoryView() {
  const { memory, machine: { bytes_per_tile: limit } } = data.result;
  let [held, chosen] = [null, 0];
  const showTile = (tile) => address.go({ tile, at: null });

  const perTile = barChart({
    id: "memory-by-tile", label: "tile", height: 190, format: size,
    state: () => ({ values: neededByTile, limit, chosen: held.tile }),
    describe: (tile) => `Tile ${tile}\n${counted(neededByTile[tile], "byte")}, ${percent(neededByTile[tile], limit)} of its memory`,
    choose: showTile,
  });
  const overTime = barChart({
    id: "memory-by-step", label: "step", height: 190, format: size,
    state: () => ({ ...held, limit: held.tile == null ? limit * tileCount : limit, chosen }),
    describe: (index) => `${steps[index].name} (${steps[index].kind})\n${size(held.values[index])} alive`,
    choose: (at) => address.go({ at }),
  });
  const onchange = () => tileBox.reportValidity() && showTile(tileBox.value === "" ? "all" : tileBox.valueAsNumber);
  const tileBox = element("input", { id: "memory-tile", type: "number", min: 0, max: tileCount - 1, placeholder: "all", onchange });
  const [title, alive] = [element("span", { id: "memory-title" }), element("div", { id: "alive" })];

  function update() {
    const asked = address.get("tile");
    const tile = asked === "all" ? null : /^\d+$/.test(asked) && asked < tileCount ? Number(asked) : memory.max_tile;
    if (held?.tile !== tile) held = holdings(tile);
    chosen = address.item("at", steps)?.index ?? held.peak;
    tileBox.value = tile ?? "";
    title.textContent = `Live memory of ${tile == null ? "all the tiles" : `tile ${tile}`}`;

    const [step, whole] = [steps[chosen], held.values[chosen]];
    const all = held.things.filter((one) => isAliveIn(one, step)).sort((a, b) => b.own - a.own);
    const rows = all.slice(0, MOST_BUFFERS_LISTED).map((one) => Object.assign(
      [one.name, one.shape ? describeTensor(one) : "", one.category.replace("_", " "), tile == null ? "" : size(one.own), size(one.bytes), percent(one.own, whole)],
      { id: `alive-${one.index}`, choose: one.shape && (() => address.go({ tab: "layouts", tensor: one.index })) }));
    const header = ["name", "tensor", "category", tile == null ? "" : `on tile ${tile}`, "on all the tiles", "share"];
    const isPeak = whole === held.values[held.peak];
    const controls = [
      element("span.muted", { id: "alive-bytes" }, counted(whole, "byte")),
      element(isPeak ? "b" : "span.muted", { id: "of-peak" }, isPeak ? "the peak" : `${percent(whole, held.values[held.peak])} of the peak`),
      link("Explain this step", { tab: "timeline", ...choosing(step), cycles: spanOf(step)?.join("-") }),
    ];
    refill(alive, card(["Alive in ", breakable(step.name)], controls,
      element("div.scroll", {}, table("<<<>>>", header, rows)),
      note(`${all.length > rows.length ? `The ${rows.length} largest of ${grouped(all.length)}. ` : ""}Click a tensor to see its layout.`)));
  }

  const verdict = tilesOver
    ? element("b.bad", { id: "tiles-over" }, `${grouped(tilesOver)} of ${counted(tileCount, "tile")} over the limit`)
    : element("span.muted", {}, "every tile fits");
  const controls = element("div.bar", {}, element("label", {}, "Tile ", tileBox),
    button("fullest", "The fullest", () => showTile(null)), button("all-tiles", "All the tiles", () => showTile("all")));
  const view = element("div.stack", {},
    element("div.pair", {},
      card("What each tile needs", verdict, perTile, controls, note("Its highest address, so the gaps between buffers count: a field that needs interleaved memory lies above all the plain memory. Click a tile to see what it holds.")),
      card(title, null, overTime, element("div.bar", {}, button("to-peak", "Go to the peak", () => address.go({ at: null }))), note("Click a step to see what is alive."))),
    alive);
  return Object.assign(view, { update });
}
