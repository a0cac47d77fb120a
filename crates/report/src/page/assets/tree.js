// The tree of ops and steps, which follows the slashes in their names.

const MOST_TREE_ROWS = 2000;

function buildTree(included) {
  const node = (name, index) => ({ name, index, children: new Map(), cycles: 0, tiles: 0, bytes: 0, compute: 0, exchange: 0, sync: 0, host: 0 });
  const root = node("", 0);
  for (const step of included) {
    const path = [root];
    for (const part of step.name.split("/").filter(Boolean)) {
      const { children } = path.at(-1);
      path.push(children.get(part) ?? children.set(part, node(part, step.index)).get(part));
    }
    const leaf = { ...node(step.kind, step.index), step };
    path.at(-1).children.set(step, leaf);
    for (const one of [...path, leaf]) {
      one.cycles += step.cycles;
      one[step.kind] += step.cycles;
      one.bytes += (step.bytes ?? 0) * step.runs;
      if (step.kind !== "sync" || one === leaf) one.tiles = Math.max(one.tiles, step.tiles);
    }
  }
  return root;
}

/** A node with one child takes its place, under both names. */
function collapsed(node) {
  const children = [...node.children.values()].map(collapsed);
  if (children.length !== 1 || !node.name) return { ...node, children };
  const [only] = children;
  return { ...only, name: only.step && !only.isNamed ? node.name : `${node.name}/${only.name}`, isNamed: true };
}

function treeView() {
  const total = data.result.cycles.total;
  const kinds = KINDS.filter((kind) => data.result.cycles[kind] > 0);
  const columns = [["name", "op or step"], ["index", "order"], ["cycles", "cycles"], ...kinds.map((kind) => [kind, kind]), ["tiles", "tiles"], ["bytes", "moved"]];
  const holder = element("div", { id: "tree" });
  const search = element("input", { type: "search", placeholder: "Find a step", ariaLabel: "Find a step", oninput: rebuild });
  let [root, sortKey, sign] = [null, "cycles", -1];

  function rebuild() {
    root = collapsed(buildTree(steps.filter(({ name }) => name.toLowerCase().includes(search.value.toLowerCase()))));
    fillTable();
  }

  function setOpen(node, isOpen) {
    node.isOpen = isOpen;
    node.children.forEach((child) => setOpen(child, isOpen));
  }

  function rowsOf(parent, depth) {
    const order = (a, b) => sign * (sortKey === "name" ? a.name.localeCompare(b.name, "en", { numeric: true }) : a[sortKey] - b[sortKey]);
    return parent.children.toSorted(order).flatMap((node) => {
      const mark = node.step ? swatch(`var(--${node.step.kind})`) : element("span.twisty", {}, node.isOpen ? "▾" : "▸");
      const name = element("div", { style: `padding-left: ${18 * depth}px; min-width: 200px` }, mark, node.name);
      const blank = (value, format) => (value ? format(value) : "");
      const cells = [name, grouped(node.index), grouped(node.cycles), ...kinds.map((kind) => blank(node[kind], grouped)),
        blank(node.tiles, grouped), blank(node.bytes, size), percent(node.cycles, total), shareBar(node, greatestTop)];
      const choose = () => {
        if (node.step) selectStep(node.step.index);
        node.isOpen = !node.isOpen;
        fillTable();
      };
      const row = Object.assign(cells, { choose, isChosen: !!node.step && node.step === selected });
      return [row, ...(node.isOpen ? rowsOf(node, depth + 1) : [])];
    });
  }

  let greatestTop = 0;
  function fillTable() {
    greatestTop = greatest(root.children.map((node) => node.cycles));
    const header = columns.map(([key, label]) => {
      const onclick = () => {
        sign = key === sortKey ? -sign : ["name", "index"].includes(key) ? 1 : -1;
        sortKey = key;
        fillTable();
      };
      return element("button", { id: `sort-${key}`, onclick }, label, key === sortKey && (sign < 0 ? " ▾" : " ▴"));
    });
    const rows = rowsOf(root, 0);
    const focused = [...holder.querySelectorAll("tr")].indexOf(document.activeElement);
    holder.replaceChildren(
      table(`<${">".repeat(columns.length)}<`, [...header, "share", element("div", { style: "width: 110px" })], rows.slice(0, MOST_TREE_ROWS)),
      rows.length > MOST_TREE_ROWS ? note(`The first ${grouped(MOST_TREE_ROWS)} of ${grouped(rows.length)} rows.`) : "");
    holder.querySelectorAll("tr")[focused]?.focus();
  }

  const toggle = (id, text, isOpen) => element("button", { id, onclick: () => (setOpen(root, isOpen), fillTable()) }, text);
  rebuild();
  return card("Ops and steps", [search, toggle("open-all", "Open all", true), toggle("close-all", "Close all", false)], holder);
}
