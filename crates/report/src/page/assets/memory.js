// Memory: on each tile, over the program, and what is alive at a step.

const MOST_BUFFERS_LISTED = 200;

function memoryView() {
  const { memory, machine } = data.result;
  const byTile = expand(bulk.by_tile, tileCount);
  const scopes = [
    { name: `The fullest tile, ${memory.max_tile}`, of: "on_fullest", values: steps.map((step) => step.live_on_fullest), limit: machine.bytes_per_tile },
    { name: "All the tiles", of: "bytes", values: steps.map((step) => step.live), limit: machine.bytes_per_tile * tileCount },
  ];
  let scope = scopes[0];
  let chosen = Math.max(scope.values.indexOf(greatest(scope.values), 1), 0);

  const perTile = barChart({
    id: "memory-by-tile", label: "tile", height: 190, format: size,
    state: () => ({ values: byTile, limit: machine.bytes_per_tile }),
    describe: (tile) => `Tile ${tile}\n${counted(byTile[tile], "byte")}, ${percent(byTile[tile], machine.bytes_per_tile)} of its memory`,
  });
  const overTime = barChart({
    id: "memory-by-step", label: "step", height: 190, format: size,
    state: () => ({ ...scope, chosen }),
    describe: (index) => `${steps[index].name} (${steps[index].kind})\n${size(scope.values[index])} alive`,
    choose: showStep,
  });
  const alive = element("div", { id: "alive" });

  function showStep(index) {
    chosen = index;
    const [{ time, name }, whole] = [steps[index], scope.values[index]];
    const held = bulk.buffers.filter((one) => one[scope.of] > 0 && one.alive.some(([first, last]) => first <= time && time <= last));
    const fixed = data.fixed_on_fullest.map(([category, on_fullest]) => (
      { name: category.replace("_", " "), category: "throughout", on_fullest, bytes: data.by_category[category] ?? 0 }));
    const all = [...held, ...fixed].sort((a, b) => b[scope.of] - a[scope.of]);
    const rows = all.slice(0, MOST_BUFFERS_LISTED).map((one) => Object.assign(
      [one.name, one.shape ? describeTensor(one) : "", one.category.replace("_", " "), size(one.on_fullest), size(one.bytes), percent(one[scope.of], whole)],
      { choose: one.shape && (() => showTab("layouts").reveal(one)) }));
    const header = ["name", "tensor", "category", `on tile ${memory.max_tile}`, "on all the tiles", "share"];
    alive.replaceChildren(card(`Alive in ${name}`, element("span.muted", { id: "alive-bytes" }, counted(whole, "byte")),
      element("div.scroll", {}, table("<<<>>>", header, rows)),
      note(`${all.length > rows.length ? `The ${rows.length} largest of ${grouped(all.length)}. ` : ""}Click a tensor to see its layout.`)));
    overTime.redraw();
  }

  const onchange = (event) => {
    scope = scopes[event.target.selectedIndex];
    showStep(chosen);
  };
  const picker = element("select", { id: "memory-scope", ariaLabel: "Tiles", onchange }, scopes.map(({ name }) => element("option", {}, name)));
  const over = byTile.filter((bytes) => bytes > machine.bytes_per_tile).length;
  const verdict = over ? element("b.bad", {}, `${counted(over, "tile")} over the limit`) : element("span.muted", {}, "every tile fits");
  showStep(chosen);
  const view = element("div.stack", {},
    element("div.pair", {},
      card("What each tile needs", verdict, perTile, note("Its highest address, so the gaps between buffers count.")),
      card("Live memory over the program", picker, overTime, note("Click a step to see what is alive."))),
    alive);
  return Object.assign(view, { reveal: showStep });
}

const showMemoryAt = (index) => showTab("memory").reveal(index);
