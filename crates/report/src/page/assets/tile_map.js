// A grid of coloured cells: the tiles of a chip, or the elements of a tensor.

/** `colourOf(index, colours)` and `describe(index)` count the cells by rows. */
function cellGrid({ id, count, columns, height, colourOf, describe }) {
  const rows = Math.ceil(count / columns);
  const paint = (pen, width, height, colours) => {
    const [across, down] = [width / columns, height / rows];
    const gap = Math.min(across, down) >= 6 ? 1 : 0;
    for (let index = 0; index < count; index++) {
      const [x, y] = [(index % columns) * across, Math.floor(index / columns) * down];
      const [left, top] = [Math.round(x), Math.round(y)];
      fill(pen, colourOf(index, colours), left, top, Math.round(x + across) - left - gap, Math.round(y + down) - top - gap);
    }
  };
  const canvas = drawing({ id, style: `height: ${height}px` }, paint, (x, y) => {
    const index = Math.floor((y / canvas.clientHeight) * rows) * columns + Math.floor((x / canvas.clientWidth) * columns);
    return index >= 0 && index < count ? describe(index) : null;
  });
  return canvas;
}

/** The tiles in rows, each the darker the larger its value. */
function tileMap(id, values, format) {
  const [count, most] = [values.length, greatest(values)];
  const columns = Math.min(count, 64 * Math.ceil(Math.sqrt(count / 1472)));
  const colourOf = (tile, colours) =>
    values[tile] ? `rgba(${channels(colours.compute)}, ${0.25 + (0.75 * values[tile]) / most})` : colours.waiting;
  const height = clamp(Math.ceil(count / columns) * 9, 24, 420);
  return cellGrid({ id, count, columns, height, colourOf, describe: (tile) => `Tile ${tile}\n${format(values[tile])}` });
}
