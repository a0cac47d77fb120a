// The tree of loops, layers and steps.

const MOST_TREE_ROWS = 2000;

/** A step's places in the tree, from the top: each has a key among its siblings, a name, and perhaps a part. */
function pathOf(step) {
  const { layer } = step;
  const folders = (name) => name.split("/").filter(Boolean).map((name) => ({ key: name, name }));
  const own = folders(layer.name);
  const inside = step.name.startsWith(layer.name) ? step.name.slice(layer.name.length) : step.name;
  return [
    ...step.loops.filter((loop) => loop.is_users).map((loop) => ({ key: loop, name: loop.name, part: loop })),
    ...own.slice(0, -1), { key: layer, name: own.at(-1)?.name ?? layer.op, part: layer },
    ...folders(inside), { key: step, name: step.kind, part: step },
  ];
}

function buildTree(included) {
  let count = 0;
  const node = (place, index) =>
    ({ ...place, id: `row-${count++}`, index, children: new Map(), cycles: 0, runs: Infinity, tiles: 0, bytes: 0, compute: 0, exchange: 0, sync: 0, host: 0 });
  const root = node({}, 0);
  for (const step of included) {
    let one = root;
    for (const place of pathOf(step)) {
      one = one.children.get(place.key) ?? one.children.set(place.key, node(place, step.index)).get(place.key);
      one.cycles += step.cycles;
      one[step.kind] += step.cycles;
      one.bytes += (step.bytes ?? 0) * step.runs;
      one.runs = one.part?.rounds ?? Math.min(one.runs, step.runs);
      if (step.kind !== "sync" || one.part === step) one.tiles = Math.max(one.tiles, step.tiles);
    }
  }
  return root;
}

/** A folder or a layer that holds only one thing gives it its place, under both names. */
function collapsed(node) {
  const children = [...node.children.values()].map(collapsed);
  const [only] = children;
  const stays = !node.name || children.length !== 1 || node.part?.type === "loop" || (node.part && only.children.length > 0);
  if (stays) return { ...node, children, each: node.cycles / node.runs };
  return { ...only, name: only.part?.type === "step" && !only.isNamed ? node.name : `${node.name}/${only.name}`, isNamed: true };
}

function treeView() {
  const blank = (format) => (value) => (value ? format(value) : "");
  const repeats = steps.some((step) => step.runs > 1);
  /** The key, the heading and the format of each column, and whether a narrow table does without it. */
  const columns = [
    ["name", "loop, layer or step"],
    ["index", "order", grouped],
    ["cycles", "cycles", grouped],
    ...(repeats ? [["runs", "runs", grouped], ["each", "a run", grouped]] : []),
    ...KINDS.filter((kind) => data.result.cycles[kind] > 0).map((kind) => [kind, kind, blank(grouped), true]),
    ["tiles", "tiles", blank(grouped)],
    ["bytes", "moved", blank(size), true],
  ];
  const holder = element("div.scroll.tall", { id: "tree" });
  const oninput = () => (address.amend({ find: search.value || null }), update());
  const search = element("input", { type: "search", placeholder: "Find a step", ariaLabel: "Find a step", oninput });
  let [root, found, shown] = [];

  /** As in `-cycles`, for the greatest first. */
  function sorting() {
    const [, minus, key] = /^(-?)(.*)/s.exec(address.get("sort") ?? "");
    return columns.some(([own]) => own === key) ? [key, minus ? -1 : 1] : ["cycles", -1];
  }

  function setOpen(node, isOpen) {
    node.isOpen = isOpen;
    node.children.forEach((child) => setOpen(child, isOpen));
  }

  /** Opens the way to `part`, and says whether it is in `node`. */
  function openTo(node, part) {
    const leads = node.children.some((child) => child.part === part || openTo(child, part));
    node.isOpen ||= leads;
    return leads;
  }

  function fillTable() {
    const [[sortKey, sign], chosen, most] = [sorting(), chosenPart(), greatest(root.children.map((node) => node.cycles))];
    const order = (a, b) => sign * (sortKey === "name" ? a.name.localeCompare(b.name, "en", { numeric: true }) : a[sortKey] - b[sortKey]);
    const visible = (parent, depth) => parent.children.toSorted(order).flatMap((node) => [[node, depth], ...(node.isOpen ? visible(node, depth + 1) : [])]);
    const all = visible(root, 0);
    const rows = all.slice(0, MOST_TREE_ROWS).map(([node, depth]) => {
      const { part } = node;
      const mark = part?.type === "step" ? swatch(`var(--${part.kind})`) : element("span.twisty", {}, node.isOpen ? "▾" : "▸");
      const tag = part?.type === "loop" ? [" ", element("span.tag", {}, counted(part.rounds, "round"))] : part?.type === "layer" && opTag(part);
      const name = element("div.branch", { style: `margin-left: ${16 * depth}px` }, mark, breakable(node.name), tag);
      const figures = columns.slice(1).map(([key, , format, isLesser]) => element(isLesser ? "span.lesser" : "span", {}, format(node[key])));
      const pick = () => {
        node.isOpen = !node.isOpen;
        if (part) choose(part);
        else fillTable();
      };
      return Object.assign([name, ...figures, share(node.cycles), shareBar(node, most)], { id: node.id, choose: pick, isChosen: !!part && part === chosen });
    });
    const header = columns.map(([key, label, , isLesser]) => {
      const isFalling = key === sortKey ? sign > 0 : !["name", "index"].includes(key);
      const text = [label, key === sortKey && (sign < 0 ? " ▾" : " ▴")];
      return button(`sort-${key}`, text, () => address.go({ sort: `${isFalling ? "-" : ""}${key}` }), { className: isLesser ? "lesser" : "" });
    });
    refill(holder, table(`<${">".repeat(columns.length)}<`, [...header, "share", ""], rows),
      all.length > rows.length && note(`The first ${grouped(rows.length)} of ${grouped(all.length)} rows.`));
  }

  function update() {
    if ((address.get("find") ?? "") !== found) {
      search.value = found = address.get("find") ?? "";
      root = collapsed(buildTree(steps.filter(({ name }) => name.toLowerCase().includes(found.toLowerCase()))));
      for (const node of root.children) node.isOpen = node.part?.type === "loop";
    }
    const isNew = shown !== (shown = chosenPart());
    if (isNew && shown) openTo(root, shown);
    fillTable();
    if (isNew && !holder.contains(document.activeElement)) scrollToChosen(holder);
  }

  const toggle = (id, text, isOpen) => button(id, text, () => (setOpen(root, isOpen), fillTable()));
  return Object.assign(card("Layers and steps", [search, toggle("open-all", "Open all", true), toggle("close-all", "Close all", false)], holder), { update });
}
