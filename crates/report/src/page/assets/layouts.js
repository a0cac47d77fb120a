// Layouts: how much of a tensor each tile holds, and which tile holds each element.

const MOST_TENSORS_LISTED = 300;

const describeTensor = ({ dtype, shape }) => `${dtype} [${shape.join(", ")}]`;

function elementGrid({ shape }, { split, rows, columns, cells }) {
  if (!rows) return note("The graph has too many different layouts to draw them all.");
  const product = (dims) => dims.reduce((all, dim) => all * dim, 1);
  const [height, width] = [product(shape.slice(0, split)), product(shape.slice(split))];
  const tiles = expand(cells, rows * columns);
  const describe = (cell) => {
    const row = Math.floor((Math.floor(cell / columns) * height) / rows);
    const index = row * width + Math.floor(((cell % columns) * width) / columns);
    const coordinates = shape.map((dim, axis) => Math.floor(index / product(shape.slice(axis + 1))) % dim);
    return `[${coordinates.join(", ")}] is on tile ${tiles[cell]}`;
  };
  const grid = cellGrid({ id: "elements", count: tiles.length, columns, height: clamp(rows * 16, 40, 256), colourOf: (cell) => hueOf(tiles[cell]), describe });
  const axes = `Down: [${shape.slice(0, split).join(", ")}]. Across: [${shape.slice(split).join(", ")}]. `;
  const sample = tiles.length < height * width ? ` It shows ${rows} × ${columns} evenly spaced elements.` : "";
  return [grid, note(`${split ? axes : ""}Each tile has a colour.${sample}`)];
}

function layoutsView() {
  const tensors = bulk.buffers.filter((one) => one.shape).sort((a, b) => b.bytes - a.bytes);
  const [list, picture] = [element("div.scroll.tall", { id: "tensors" }), element("div", { id: "layout" })];
  const search = element("input", { type: "search", placeholder: "Find a tensor", ariaLabel: "Find a tensor", oninput: fillList });
  let chosen = null;

  function fillList() {
    const found = tensors.filter(({ name }) => name.toLowerCase().includes(search.value.toLowerCase()));
    const rows = found.slice(0, MOST_TENSORS_LISTED).map((one) =>
      Object.assign([one.name, describeTensor(one), size(one.bytes)], { choose: () => reveal(one), isChosen: one === chosen }));
    list.replaceChildren(table("<>>", ["name", "tensor", "size"], rows), note(`${grouped(rows.length)} of ${grouped(tensors.length)}, the largest first.`));
  }

  function reveal(tensor) {
    chosen = tensor;
    const layout = bulk.pictures[tensor.picture];
    const bytes = expand(layout.slots, tileCount).map((slots) => slots * tensor.element_bytes);
    const used = bytes.filter((own) => own > 0).length;
    const facts = `${size(tensor.bytes)} on ${grouped(used)} of ${counted(tileCount, "tile")}; at most ${size(greatest(bytes))} on one`;
    picture.replaceChildren(card(tensor.name, element("span.muted", {}, describeTensor(tensor)),
      element("p", { id: "layout-facts" }, facts),
      element("h3", {}, "Bytes on each tile"), tileMap("tiles", bytes, (own) => counted(own, "byte")),
      element("h3", {}, "The tile of each element"), elementGrid(tensor, layout)));
    fillList();
  }

  if (!tensors.length) return card("Tensors", null, element("p.muted", {}, "No tensor takes memory."));
  reveal(tensors.find(({ shape }) => shape.length > 1) ?? tensors[0]);
  return Object.assign(element("div.pair", {}, card("Tensors", search, list), picture), { reveal });
}
