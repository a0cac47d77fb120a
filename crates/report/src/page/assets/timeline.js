// The timeline: tiles against cycles.

const TIMELINE_COLOURS = [...KINDS, "waiting"];
const WAITING = TIMELINE_COLOURS.indexOf("waiting");
/** With more tiles than this in view, a sample of them is drawn. */
const MOST_TILES_DRAWN = 2048;
/** While the view moves, and for this long after, one tile stands for each row of pixels. */
const SETTLING_MILLISECONDS = 150;
/** The least that a step or a layer is zoomed to. */
const LEAST_CYCLES_SHOWN = 200;
const STRIP_HEIGHT = 18;
/** The rows above the tiles, each with the part that a moment belongs to there. */
const STRIPS = [
  loops.some((loop) => loop.is_users) && { name: "loops", partOf: (moment) => moment.loops.findLast((loop) => loop.is_users) },
  { name: "layers", partOf: (moment) => moment.layer },
  { name: "steps", partOf: (moment) => moment.step },
].filter(Boolean).map((strip, row) => ({ ...strip, top: 22 + row * (STRIP_HEIGHT + 2) }));
const PLOT = { left: 52, right: 8, top: STRIPS.at(-1).top + STRIP_HEIGHT + 6, bottom: 4 };

const chipOf = (tile) => Math.floor(tile / data.result.machine.tiles_per_ipu);
const chipCount = chipOf(tileCount - 1) + 1;

let played;

/** When the chips of a barrier have each caught up with their slowest tile, or all with the slowest of them all. */
function startsOf(barrier, clocks) {
  const [starts, each] = [[], data.result.machine.tiles_per_ipu];
  for (const chip of barrier?.ipus ?? []) starts[chip] = clocks.subarray(chip * each, (chip + 1) * each).reduce((a, b) => Math.max(a, b));
  const last = starts.reduce((a, b) => Math.max(a, b), 0);
  return barrier?.is_joint ? starts.map(() => last) : starts;
}

/**
 * Each moment, with the latest clock before and after it as `begin` and `end`. Its own tiles work
 * `from` and `to` other times if it overlaps its neighbours. `step` is absent for further rounds,
 * which take `skips` on each chip. `starts` has the time when each chip that syncs for it begins.
 */
function playMoments() {
  const clocks = new Float64Array(tileCount);
  let latest = 0;
  return (played ??= bulk.moments.map((moment) => {
    const [step, begin] = [steps[moment], latest];
    const loads = step && loadsOf(step);
    const [starts, skips] = [startsOf(step?.barrier, clocks), bulk.skips[moment.skip] ?? Array(chipCount).fill(moment.cycles)];
    let [from, to] = [Infinity, 0];
    for (let tile = 0; tile < tileCount; tile++) {
      const [start, load] = [starts[chipOf(tile)] ?? clocks[tile], step ? loads[tile] : skips[chipOf(tile)]];
      latest = Math.max(latest, (clocks[tile] = start + load));
      if (load > 0) (from = Math.min(from, start)), (to = Math.max(to, start + load));
    }
    if (!step || from > to) [from, to] = [begin, latest];
    const within = step ? { layer: step.layer, loops: step.loops } : { layer: layers[loops[moment.of].layer], loops: nestOf(moment.of) };
    if (!step && loops[moment.of].is_users) within.layer = null;
    const barrier = starts.filter((start) => start === begin).length === chipCount;
    return { ...within, step, loads, starts, skips, colour: KINDS.indexOf(step?.kind), barrier, rounds: moment.rounds, begin, end: latest, from, to };
  }));
}

/** Each run of neighbours in `moments` that are of one part. */
function stretches(moments, partOf) {
  const found = [];
  let last = null;
  for (const moment of moments) {
    const { begin, end, from, to } = moment;
    const part = partOf(moment);
    if (part && part === last?.part && part.type !== "step") Object.assign(last, { end, from: Math.min(last.from, from), to: Math.max(last.to, to) });
    else if ((last = part && { part, begin, end, from, to })) found.push(last);
  }
  return found;
}

const stretchesOf = (part, moments) => stretches(moments, ({ step, layer, loops }) => (step === part || layer === part || loops.includes(part)) && part);

/** The cycles to show for a part: just one round of a loop, and else its first run with a margin. `null` if it is not drawn. */
function spanOf(part) {
  if (part.type === "loop") {
    const round = playMoments().slice(...part.round);
    return round.length ? [round[0].begin, round.at(-1).end] : null;
  }
  const [first] = stretchesOf(part, playMoments());
  if (!first) return null;
  const margin = Math.max(first.to - first.from, LEAST_CYCLES_SHOWN) * (part.type === "step" ? 0.5 : 0.05);
  return [Math.max(0, Math.floor(first.from - margin)), Math.min(totalCycles, Math.ceil(first.to + margin))];
}

/** What to call a part, the longest first. */
function titlesOf({ type, name, op, rounds, each, layer }) {
  if (type === "loop") return [`${name}: ${counted(rounds, "round")} of ${counted(each, "cycle")}`, name];
  if (type === "step") return [name, name.replace(`${layer.name}/`, "")];
  return [name.startsWith(op) ? name : `${name} (${op})`, name, op];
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

  /** The moments from the last barrier of all the chips before `from` to the first after `to`. */
  function between(from, to) {
    const first = moments.findLastIndex((moment) => moment.barrier && moment.end <= from);
    const last = moments.findIndex((moment) => moment.barrier && moment.begin >= to);
    return moments.slice(Math.max(first, 0), last < 0 ? undefined : last + 1);
  }

  /** Calls `visit(start, end, colour, moment)` for what one tile does in `part`, which starts with a barrier. */
  function walk(part, tile, visit) {
    const chip = chipOf(tile);
    let clock = part[0].begin;
    for (const moment of part) {
      const start = moment.starts[chip];
      if (clock < start) visit(clock, (clock = start), WAITING, moment);
      const load = moment.step ? moment.loads[tile] : moment.skips[chip];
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
    const caption = (texts, [from, to], y, colour) => {
      const text = to - from > 20 && texts.find((one) => pen.measureText(one).width + 6 < to - from);
      if (text) write(pen, text, (from + to) / 2, y, "center", colour);
    };
    const [top, tall] = [STRIPS[0].top, height - STRIPS[0].top - PLOT.bottom];
    const gap = (texts, sides) => {
      for (let x = sides[0]; x < sides[1]; x += 6) fill(pen, colours.line, x, PLOT.top, 1, height - PLOT.top - PLOT.bottom);
      caption(texts, sides, height / 2, colours.ink);
    };
    paintTiles(pen, colours);
    const part = between(view.from, view.to);
    for (const { rounds, begin, end } of part.filter(({ step }) => !step)) {
      const [more, each] = [counted(rounds, "more round"), counted((end - begin) / rounds, "cycle")];
      gap([`${more} of ${each}: click to see one`, more], extent(begin, end));
    }
    if (drawnUntil < total) gap(["the rest is too long to draw"], extent(drawnUntil, total));
    for (const strip of STRIPS) {
      for (const { part: one, begin, end } of stretches(part, strip.partOf)) {
        const [from, to] = extent(begin, end);
        fill(pen, colours[one.kind ?? "waiting"], from, strip.top, to - from - (to - from > 3 ? 1 : 0), STRIP_HEIGHT);
        if (to - from > 20) caption(titlesOf(one), [from, to], strip.top + STRIP_HEIGHT / 2, one.kind ? "#fff" : colours.ink);
      }
      write(pen, strip.name, left - 6, strip.top + STRIP_HEIGHT / 2, "right", colours.muted);
    }
    pen.strokeStyle = colours.ink;
    for (const stretch of chosenPart() ? stretchesOf(chosenPart(), part) : []) {
      const [from, to] = extent(stretch.from, stretch.to);
      if (to > left && from < right) pen.strokeRect(from, top - 1, to - from, tall + 1);
    }
    for (const cycle of ticks(view.from, view.to, width / 120, 1)) {
      fill(pen, colours.muted, xOf(cycle), 14, 1, 6);
      write(pen, grouped(cycle), xOf(cycle), 7, xOf(cycle) > right - 30 ? "right" : "center", colours.muted);
    }
    for (const tile of ticks(view.first, view.end - 1, height / 45, 1)) write(pen, tile, left - 6, yOf(tile + 0.5) + 2, "right", colours.muted);
    range.textContent = `cycles ${grouped(view.from)} to ${grouped(view.to)}, tiles ${view.first} to ${view.end - 1}`;
  }

  /** The part at a point with some words on it, or else the moment of further rounds. */
  function hit(x, y) {
    const [cycle, tile] = [cycleAt(x), Math.floor(tileAt(y))];
    if (x < PLOT.left || y < STRIPS[0].top || tile >= view.end || cycle >= drawnUntil) return null;
    const leading = moments.find((moment) => moment.end > cycle);
    const part = y < PLOT.top ? STRIPS.findLast(({ top }) => top <= y).partOf(leading) : leading.step;
    if (!part) return leading.step ? null : { rounds: leading };
    let found = { part, text: part.type === "step" ? `${counted(leading.end - leading.begin, "cycle")} of the total` : cost(part) };
    if (y < PLOT.top) return found;
    walk(between(cycle, cycle), tile, (start, end, colour, moment) => {
      if (cycle < start || cycle >= end) return;
      const cycles = counted(end - start, "cycle");
      found = colour === WAITING
        ? { part, text: `tile ${tile} waits ${cycles} for slower tiles` }
        : { part: moment.step ?? part, text: `tile ${tile}: ${cycles}, from ${grouped(start)}` };
    });
    return found;
  }

  function describe(x, y) {
    const { part, text, rounds } = hit(x, y) ?? {};
    if (rounds) return `${counted(rounds.rounds, "more round")} of ${rounds.loops.at(-1).name}\n${counted(rounds.end - rounds.begin, "cycle")} of the total`;
    return part && `${titlesOf(part)[0]}${part.kind ? ` (${part.kind})` : ""}\n${text}`;
  }

  let settling = 0;
  function moved() {
    clearTimeout(settling);
    settling = setTimeout(settle, SETTLING_MILLISECONDS);
    canvas.redraw();
  }

  /** Puts the view in the address. */
  function settle() {
    if (!settling) return;
    clearTimeout(settling);
    settling = 0;
    const span = (from, to, whole) => (from > 0 || to < whole ? `${Math.round(from)}-${Math.round(to)}` : null);
    address.amend({ cycles: span(view.from, view.to, total), tiles: span(view.first, view.end, tileCount) });
    canvas.redraw();
  }

  function update() {
    const span = (key, whole) => {
      const [from, to] = (address.get(key) ?? "").split("-").map(Number);
      return from < to && Number.isFinite(to) ? [from, to] : [0, whole];
    };
    const [[from, to], [first, end]] = [span("cycles", total), span("tiles", tileCount)];
    showCycles(from, to - from);
    showTiles(first, end - first);
    clearTimeout(settling);
    settling = 0;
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

  /** Zooms to the round that a block of further rounds repeats. */
  function showLastRound({ begin, end, rounds, loops: nest, layer }) {
    address.go({ ...choosing(layer ?? nest.at(-1)), cycles: `${Math.round(begin - (end - begin) / rounds)}-${begin}` });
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
    const { part, rounds } = (drag && !drag.hasMoved && hit(event.offsetX, event.offsetY)) || {};
    drag = null;
    settle();
    if (part) choose(part);
    if (rounds) showLastRound(rounds);
  };
  canvas.ondblclick = () => chosenPart() && address.go({ cycles: spanOf(chosenPart())?.join("-") });
  // Whatever is clicked next may change the address.
  canvas.onpointerleave = settle;
  canvas.onkeydown = (event) => {
    const span = view.to - view.from;
    const pan = (sign) => () => showCycles(view.from + (sign * span) / 5, span);
    ({ "+": () => zoom(0.5), "-": () => zoom(2), ArrowLeft: pan(-1), ArrowRight: pan(1) })[event.key]?.();
  };

  const range = element("span.muted", { id: "range" });
  const controls = [
    element("div.legend", {}, TIMELINE_COLOURS.filter((kind) => kind !== "host" || data.result.cycles.host).map(kindLabel)),
    button("zoom-in", "+", () => (zoom(0.5), settle())),
    button("zoom-out", "−", () => (zoom(2), settle())),
    button("zoom-all", "Show all", () => address.go({ cycles: null, tiles: null })),
  ];
  const help = element("p.note", {}, range, ". Scroll to zoom (with Shift, the tiles), drag to move, click to see why, and double-click to zoom to it.");
  return Object.assign(card("Tiles against cycles", controls, canvas, help), { update });
}
