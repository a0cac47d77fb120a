// Layouts: how much of a tensor each tile holds, and which tile holds each element.

const MOST_TENSORS_LISTED = 300;

function elementGrids({ shape }, { split, rows, columns, cells, corner }) {
  if (!rows) return note("The graph has too many different layouts to draw them all.");
  const product = (dims) => dims.reduce((all, dim) => all * dim, 1);
  const [height, width] = [product(shape.slice(0, split)), product(shape.slice(split))];
  /** `elementOf(cell)` gives the row and the column of the tensor that a cell shows. */
  const grid = (id, [rows, columns, cells], elementOf) => {
    const tiles = expand(cells, rows * columns);
    const describe = (cell) => {
      const [row, column] = elementOf(cell);
      const coordinates = shape.map((dim, axis) => Math.floor((row * width + column) / product(shape.slice(axis + 1))) % dim);
      return `[${coordinates.join(", ")}] is on tile ${tiles[cell]}`;
    };
    return cellGrid({ id, count: tiles.length, columns, height: clamp(rows * 10, 32, 256), colourOf: (cell) => hueOf(tiles[cell]), describe });
  };
  const pick = (cell, cells, length, jitter) => {
    const [first, end] = [cell, cell + 1].map((edge) => Math.floor((edge * length) / cells));
    return first + Math.floor(((end - first) * jitter) / 2 ** 16);
  };
  const whole = grid("elements", [rows, columns, cells], (cell) =>
    [pick(Math.floor(cell / columns), rows, height, bulk.jitter[cell][0]), pick(cell % columns, columns, width, bulk.jitter[cell][1])]);
  const axes = `Down: [${shape.slice(0, split).join(", ")}]. Across: [${shape.slice(split).join(", ")}]. `;
  const legend = note(`${split ? axes : ""}Each tile has a colour.`);
  if (!corner) return [heading("The tile of each element"), whole, legend];
  return [
    heading(`The tile of each of the first ${corner[0]} × ${corner[1]} elements`),
    grid("corner", corner, (cell) => [Math.floor(cell / corner[1]), cell % corner[1]]), legend,
    heading("A sample of the whole"), whole,
    note(`Each of these ${rows} × ${columns} cells shows one element of its part, so tiles that take turns look speckled.`),
  ];
}

function layoutsView() {
  const tensors = buffers.filter((one) => one.shape).sort((a, b) => b.bytes - a.bytes);
  if (!tensors.length) return Object.assign(card("Tensors", null, element("p.muted", {}, "No tensor takes memory.")), { update() {} });
  const [list, picture] = [element("div.scroll.tall", { id: "tensors" }), element("div", { id: "layout" })];
  const oninput = () => (address.amend({ named: search.value || null }), fillList());
  const search = element("input", { type: "search", placeholder: "Find a tensor", ariaLabel: "Find a tensor", oninput });
  let chosen = null;

  function fillList() {
    const found = tensors.filter(({ name }) => name.toLowerCase().includes(search.value.toLowerCase()));
    const rows = found.filter((one, place) => place < MOST_TENSORS_LISTED || one === chosen).map((one) => Object.assign(
      [one.name, describeTensor(one), size(one.bytes)],
      { id: `tensor-${one.index}`, choose: () => address.go({ tensor: one.index }), isChosen: one === chosen }));
    refill(list, table("<>>", ["name", "tensor", "size"], rows), note(`${grouped(rows.length)} of ${grouped(tensors.length)}, the largest first.`));
  }

  function update() {
    const asked = address.item("tensor", buffers);
    chosen = asked?.shape ? asked : (tensors.find(({ shape }) => shape.length > 1) ?? tensors[0]);
    search.value = address.get("named") ?? "";
    const layout = bulk.pictures[chosen.picture];
    const bytes = expand(layout.slots, tileCount).map((slots) => slots * chosen.element_bytes);
    const used = bytes.filter((own) => own > 0).length;
    const facts = `${size(chosen.bytes)} on ${grouped(used)} of ${counted(tileCount, "tile")}; at most ${size(greatest(bytes))} on one`;
    picture.replaceChildren(card(breakable(chosen.name), element("span.muted", {}, describeTensor(chosen)),
      element("p", { id: "layout-facts" }, facts),
      heading("Bytes on each tile"), tileMap("tiles", bytes, (own) => counted(own, "byte")),
      elementGrids(chosen, layout)));
    fillList();
    if (!list.contains(document.activeElement)) scrollToChosen(list);
  }

  return Object.assign(element("div.pair.picture-first", {}, card("Tensors", search, list), picture), { update });
}
