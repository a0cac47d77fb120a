// The timeline: tiles against cycles.

const TIMELINE_COLOURS = [...KINDS, "waiting"];
const WAITING = TIMELINE_COLOURS.indexOf("waiting");
/** With more tiles than this in view, a sample of them is drawn. */
const MOST_TILES_DRAWN = 2048;
/** While the view moves, and for this long after, one tile stands for each row of pixels. */
const SETTLING_MILLISECONDS = 150;
const PLOT = { left: 52, right: 8, top: 46, bottom: 4 };
const STRIP = { top: 22, height: 18 };

/** Each moment with the latest clock before and after it. `step` is absent for further rounds. */
function playMoments() {
  const clocks = new Float64Array(tileCount);
  let latest = 0;
  return bulk.moments.map((moment) => {
    const [step, begin] = [steps[moment], latest];
    const loads = step && loadsOf(step);
    for (let tile = 0; tile < tileCount; tile++) {
      clocks[tile] = (step?.barrier ? begin : clocks[tile]) + (step ? loads[tile] : moment.cycles);
      latest = Math.max(latest, clocks[tile]);
    }
    const colour = KINDS.indexOf(step?.kind);
    return { step, loads, colour, barrier: !!step?.barrier, rounds: moment.rounds, begin, end: latest };
  });
}

function timelineView() {
  const moments = playMoments();
  const [total, drawnUntil] = [Math.max(data.result.cycles.total, 1), moments.at(-1).end];
  const view = { from: 0, to: total, first: 0, end: tileCount };
  const plotSize = () => [canvas.clientWidth - PLOT.left - PLOT.right, canvas.clientHeight - PLOT.top - PLOT.bottom];
  const xOf = (cycle) => PLOT.left + ((cycle - view.from) / (view.to - view.from)) * plotSize()[0];
  const yOf = (tile) => PLOT.top + ((tile - view.first) / (view.end - view.first)) * plotSize()[1];
  const cycleAt = (x) => view.from + ((x - PLOT.left) / plotSize()[0]) * (view.to - view.from);
  const tileAt = (y) => view.first + ((y - PLOT.top) / plotSize()[1]) * (view.end - view.first);

  /** The moments from the last barrier before `from` to the first after `to`. */
  function between(from, to) {
    const first = moments.findLastIndex((moment) => moment.barrier && moment.end <= from);
    const last = moments.findIndex((moment) => moment.barrier && moment.begin >= to);
    return moments.slice(Math.max(first, 0), last < 0 ? undefined : last + 1);
  }

  /** Calls `visit(start, end, colour, moment)` for what one tile does in `part`, which starts with a barrier. */
  function walk(part, tile, visit) {
    let clock = part[0].begin;
    for (const moment of part) {
      if (moment.barrier && clock < moment.begin) visit(clock, (clock = moment.begin), WAITING, moment);
      const load = moment.step ? moment.loads[tile] : moment.end - moment.begin;
      if (load > 0) visit(clock, (clock += load), moment.colour, moment);
    }
    if (part.at(-1) === moments.at(-1)) visit(clock, drawnUntil, WAITING, null);
  }

  /** Each pixel is the mean of the colours in it, so that thin things fade and do not vanish. */
  function paintTiles(pen, colours) {
    const [width, height] = plotSize();
    const [part, tiles] = [between(view.from, view.to), view.end - view.first];
    const rows = Math.min(tiles, height);
    const image = new ImageData(width, rows);
    const inks = TIMELINE_COLOURS.map((name) => channels(colours[name]));
    // For each colour, how its cover changes from one pixel to the next.
    const [span, perCycle] = [width + 2, width / (view.to - view.from)];
    const changes = new Float32Array(inks.length * span);
    const edge = (cycle, colour, sign) => {
      const x = clamp((cycle - view.from) * perCycle, 0, width);
      const at = colour * span + (x | 0);
      const later = sign * (x - (x | 0));
      changes[at] += sign - later;
      changes[at + 1] += later;
    };
    const add = (start, end, colour) => {
      if (colour < 0) return;
      // A hairline parts one long step from the next.
      const gap = (end - start) * perCycle > 12 ? 0.6 / perCycle : 0;
      edge(start, colour, 1);
      edge(end - gap, colour, -1);
    };
    const stride = Math.ceil(tiles / (settling ? rows : MOST_TILES_DRAWN));
    const [pixels, covers] = [image.data, new Float32Array(inks.length)];
    for (let row = 0; row < rows; row++) {
      const [first, end] = [row, row + 1].map((side) => view.first + Math.floor((side * tiles) / rows));
      changes.fill(0);
      covers.fill(0);
      for (let tile = first; tile < end; tile += stride) walk(part, tile, add);
      const drawn = Math.ceil((end - first) / stride);
      for (let x = 0, pixel = 4 * row * width; x < width; x++, pixel += 4) {
        let red = 0, green = 0, blue = 0, all = 0;
        for (let colour = 0; colour < inks.length; colour++) {
          const cover = (covers[colour] += changes[colour * span + x]);
          red += cover * inks[colour][0];
          green += cover * inks[colour][1];
          blue += cover * inks[colour][2];
          all += cover;
        }
        pixels[pixel] = red / all;
        pixels[pixel + 1] = green / all;
        pixels[pixel + 2] = blue / all;
        pixels[pixel + 3] = (255 * all) / drawn;
      }
    }
    const picture = new OffscreenCanvas(width, rows);
    picture.getContext("2d").putImageData(image, 0, 0);
    pen.imageSmoothingEnabled = false;
    pen.drawImage(picture, PLOT.left, PLOT.top, width, height);
    if (height / tiles >= 6) for (let tile = view.first + 1; tile < view.end; tile++) fill(pen, colours.card, PLOT.left, Math.round(yOf(tile)), width, 1);
  }

  function paint(pen, width, height, colours) {
    const [left, right] = [PLOT.left, width - PLOT.right];
    const extent = (begin, end) => [begin, end].map((cycle) => clamp(xOf(cycle), left, right));
    const caption = (text, [from, to], y, colour) =>
      to - from > 30 && pen.measureText(text).width + 8 < to - from && write(pen, text, (from + to) / 2, y, "center", colour);
    const gap = (text, sides) => {
      for (let x = sides[0]; x < sides[1]; x += 6) fill(pen, colours.line, x, STRIP.top, 1, height - STRIP.top - PLOT.bottom);
      caption(text, sides, height / 2, colours.ink);
    };
    paintTiles(pen, colours);
    const part = between(view.from, view.to);
    for (const { step, rounds, begin, end } of part) {
      const [from, to] = extent(begin, end);
      if (!step) gap(`${counted(rounds, "more round")} like the last: click to see one`, [from, to]);
      else fill(pen, colours[step.kind], from, STRIP.top, to - from - (to - from > 6 ? 1 : 0), STRIP.height);
      if (step) caption(step.name, [from, to], STRIP.top + STRIP.height / 2, "#fff");
    }
    if (drawnUntil < total) gap("the rest is too long to draw", extent(drawnUntil, total));
    pen.strokeStyle = colours.ink;
    for (const { begin, end } of part.filter(({ step }) => step && step === selected)) {
      const [from, to] = extent(begin, end);
      if (to > left && from < right) pen.strokeRect(from, STRIP.top - 1, to - from, height - STRIP.top - PLOT.bottom + 1);
    }
    for (const cycle of ticks(view.from, view.to, width / 120, 1)) {
      fill(pen, colours.muted, xOf(cycle), 14, 1, 6);
      write(pen, grouped(cycle), xOf(cycle), 7, xOf(cycle) > right - 30 ? "right" : "center", colours.muted);
    }
    for (const tile of ticks(view.first, view.end - 1, height / 45, 1)) write(pen, tile, left - 6, yOf(tile + 0.5) + 2, "right", colours.muted);
    write(pen, "steps", left - 6, STRIP.top + STRIP.height / 2, "right", colours.muted);
    range.textContent = `cycles ${grouped(view.from)} to ${grouped(view.to)}, tiles ${view.first} to ${view.end - 1}`;
  }

  function hit(x, y) {
    const [cycle, tile] = [cycleAt(x), Math.floor(tileAt(y))];
    if (x < PLOT.left || y < STRIP.top || tile >= view.end || cycle >= drawnUntil) return null;
    const leading = moments.find((moment) => moment.end > cycle);
    let found = { moment: leading, text: `${counted(leading.end - leading.begin, "cycle")} of the total` };
    if (y < PLOT.top || !leading.step) return found;
    walk(between(cycle, cycle), tile, (start, end, colour, moment) => {
      if (cycle < start || cycle >= end) return;
      const cycles = counted(end - start, "cycle");
      found = colour === WAITING
        ? { moment: leading, text: `tile ${tile} waits ${cycles} for slower tiles` }
        : { moment, text: `tile ${tile}: ${cycles}, from ${grouped(start)}` };
    });
    return found;
  }

  function describe(x, y) {
    const found = hit(x, y);
    if (!found) return null;
    const { step, rounds } = found.moment;
    return `${step ? `${step.name} (${step.kind})` : counted(rounds, "more round")}\n${found.text}`;
  }

  let settling = 0;
  function moved() {
    clearTimeout(settling);
    settling = setTimeout(() => ((settling = 0), canvas.redraw()), SETTLING_MILLISECONDS);
    canvas.redraw();
  }

  function showCycles(from, span) {
    span = clamp(span, Math.min(total, Math.max(16, total * 1e-12)), total);
    view.from = clamp(from, 0, total - span);
    view.to = view.from + span;
    moved();
  }

  function showTiles(first, count) {
    count = clamp(Math.round(count), Math.min(4, tileCount), tileCount);
    view.first = clamp(Math.round(first), 0, tileCount - count);
    view.end = view.first + count;
    moved();
  }

  const zoom = (factor, at = (view.from + view.to) / 2) => showCycles(at - (at - view.from) * factor, (view.to - view.from) * factor);
  const zoomTiles = (factor, at) => showTiles(at - (at - view.first) * factor, (view.end - view.first) * factor + Math.sign(factor - 1) / 2);

  /** Zooms to the round that a block of further rounds repeats, and gives its dearest step. */
  function showLastRound(block) {
    const length = (block.end - block.begin) / block.rounds;
    const before = moments.slice(0, moments.indexOf(block)).filter(({ step }) => step);
    const round = before.filter(({ end }) => end > block.begin - length).map(({ step }) => step);
    showCycles(block.begin - length, 1.1 * length);
    return round.toSorted((a, b) => b.cycles - a.cycles)[0] ?? before.at(-1).step;
  }

  let drag = null;
  const canvas = drawing({ id: "timeline", tabIndex: 0 }, paint, describe);
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    const factor = Math.exp(clamp((event.deltaY || event.deltaX) * (event.deltaMode ? 30 : 1), -300, 300) / 400);
    if (event.shiftKey || event.offsetX < PLOT.left) zoomTiles(factor, tileAt(event.offsetY));
    else zoom(factor, cycleAt(event.offsetX));
  }, { passive: false });
  canvas.onpointerdown = (event) => {
    drag = { x: event.offsetX, y: event.offsetY, ...view, hasMoved: false };
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (!drag) return;
    const [across, down, [width, height]] = [event.offsetX - drag.x, event.offsetY - drag.y, plotSize()];
    drag.hasMoved ||= Math.hypot(across, down) > 3;
    if (!drag.hasMoved) return;
    showCycles(drag.from - (across / width) * (drag.to - drag.from), drag.to - drag.from);
    showTiles(drag.first - (down / height) * (drag.end - drag.first), drag.end - drag.first);
  };
  canvas.onpointerup = (event) => {
    const moment = drag && !drag.hasMoved && hit(event.offsetX, event.offsetY)?.moment;
    drag = null;
    if (moment) selectStep((moment.step ?? showLastRound(moment)).index);
  };
  canvas.onkeydown = (event) => {
    const span = view.to - view.from;
    const pan = (sign) => () => showCycles(view.from + (sign * span) / 5, span);
    ({ "+": () => zoom(0.5), "-": () => zoom(2), ArrowLeft: pan(-1), ArrowRight: pan(1) })[event.key]?.();
  };

  const range = element("span.muted", { id: "range" });
  const button = (id, text, onclick) => element("button", { id, onclick }, text);
  const controls = [
    element("div.legend", {}, TIMELINE_COLOURS.filter((kind) => kind !== "host" || data.result.cycles.host).map(kindLabel)),
    button("zoom-in", "+", () => zoom(0.5)),
    button("zoom-out", "−", () => zoom(2)),
    button("zoom-all", "Show all", () => (showCycles(0, total), showTiles(0, tileCount))),
  ];
  const help = element("p.note", {}, range, ". Scroll to zoom (with Shift, the tiles), drag to move, and click a step to see why.");
  const reveal = (step) => {
    const moment = moments.find((one) => one.step === step);
    const span = moment && Math.max(moment.end - moment.begin, 200);
    if (moment) showCycles(moment.begin - span, 3 * span);
  };
  return Object.assign(card("Tiles against cycles", controls, canvas, help), { reveal });
}
