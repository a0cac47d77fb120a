// Axes, and a chart of one bar for each of many things.

const MARGIN = { left: 64, right: 16, top: 10, bottom: 24 };

/** Draws grid lines from 0 to `most`, and gives the height of a value. */
function verticalAxis(pen, width, height, colours, most, format) {
  const heightOf = (value) => MARGIN.top + (height - MARGIN.top - MARGIN.bottom) * (1 - value / (most || 1));
  const unit = format === size ? 1024 ** Math.floor(Math.log(most || 1) / Math.log(1024)) : 1;
  for (const value of ticks(0, most / unit, height / 50).map((tick) => tick * unit)) {
    fill(pen, colours.line, MARGIN.left, heightOf(value), width - MARGIN.left - MARGIN.right, 1);
    write(pen, format(value), MARGIN.left - 8, heightOf(value), "right", colours.muted);
  }
  return heightOf;
}

/**
 * `state()` gives `values`, and perhaps a `limit`, the index that is `chosen` and that of the `peak`. Where several
 * bars share a pixel, the tallest stands for them.
 */
function barChart({ id, label, height, format, state, describe, choose }) {
  const span = () => canvas.clientWidth - MARGIN.left - MARGIN.right;
  const tallestAt = (values, x, pixels) => {
    const [first, end] = [x, x + 1].map((edge) => Math.floor((edge * values.length) / pixels));
    let best = first;
    for (let index = first + 1; index < end; index++) if (values[index] > values[best]) best = index;
    return best;
  };
  const indexAt = (x) =>
    x >= MARGIN.left && x < MARGIN.left + span() ? tallestAt(state().values, Math.floor(x - MARGIN.left), span()) : null;

  function paint(pen, width, height, colours) {
    const { values, limit, chosen, peak, colour = "compute" } = state();
    const [pixels, most] = [span(), greatest(values)];
    // A limit far above every bar would flatten them all.
    const showsLimit = limit && limit < 8 * most;
    const heightOf = verticalAxis(pen, width, height, colours, 1.16 * Math.max(most, showsLimit ? limit : 0), format);
    for (let x = 0; x < pixels; x++) {
      const value = values[tallestAt(values, x, pixels)];
      const top = heightOf(value);
      fill(pen, value > limit ? colours.bad : colours[colour], MARGIN.left + x, top, 1, heightOf(0) - top);
    }
    const middleOf = (index) => MARGIN.left + ((index + 0.5) * pixels) / values.length;
    for (const index of ticks(0, values.length - 1, pixels / 90, 1)) {
      write(pen, grouped(index), middleOf(index), height - 10, "center", colours.muted);
    }
    write(pen, label, MARGIN.left - 16, height - 10, "right", colours.muted);
    if (showsLimit) fill(pen, colours.ink, MARGIN.left, heightOf(limit), pixels, 1);
    if (limit) {
      const [text, y] = showsLimit ? [`limit ${format(limit)}`, heightOf(limit) - 8] : [`the limit, ${format(limit)}, is far above`, 6];
      const room = pen.measureText(text).width + 8;
      // It keeps clear of the peak's mark.
      const x = peak != null && middleOf(peak) > width / 2 ? MARGIN.left : width - MARGIN.right - room;
      fill(pen, colours.card, x, y - 7, room, 14);
      write(pen, text, x + 4, y, "left", showsLimit ? colours.ink : colours.muted);
    }
    if (peak != null) {
      const [x, y, text] = [middleOf(peak), heightOf(values[peak]) - 7, `peak ${format(values[peak])}`];
      const isLate = x > width / 2;
      write(pen, "▼", x, y, "center", colours.ink);
      write(pen, text, x + (isLate ? -8 : 8), y, isLate ? "right" : "left", colours.ink);
    }
    if (chosen != null) fill(pen, colours.ink, middleOf(chosen) - 1, MARGIN.top, 2, heightOf(0) - MARGIN.top);
  }

  const onclick = (event) => indexAt(event.offsetX) != null && choose?.(indexAt(event.offsetX));
  const style = `height: ${height}px; cursor: ${choose ? "pointer" : "default"}`;
  const canvas = drawing({ id, style, onclick }, paint, (x) => (indexAt(x) == null ? null : describe(indexAt(x))));
  return canvas;
}
