// Ranks and lanes over time, on a canvas, so that only what is in view costs anything.

const COLOURS = {
  copy: "#6f9fd8", sum: "#3f9d7a", "signal or wait": "#8a8f98", "never runs": "#d5d7db",
  "critical path": "#f08c00", warning: "#a561d9", fault: "#e02424",
};
const [GUTTER, RULER, TALLEST_ROW, MOST_ARROWS] = [70, 22, 140, 4000];
const timeline = document.getElementById("timeline");
const view = { selected: null, trace: null, queued: false };

const firstRows = new Array(plan.ranks + 1).fill(0);
for (let lane = 0; lane < rowCount; lane++) firstRows[plan.lanes[2 * lane] + 1]++;
for (let rank = 0; rank < plan.ranks; rank++) firstRows[rank + 1] += firstRows[rank];

const stepsByColour = Object.fromEntries(Object.keys(COLOURS).map((name) => [name, []]));
for (const step of steps) {
  const plain = step.kind ? "signal or wait" : step.from > 1 ? "sum" : "copy";
  const marked = [[FAULT, "fault"], [WARNING, "warning"], [STUCK, "never runs"], [CRITICAL, "critical path"]];
  stepsByColour[marked.find(([mark]) => step.marks & mark)?.[1] ?? plain].push(step);
}

const xOf = (time) => GUTTER + (time - view.time) * view.scale;
const yOf = (row) => RULER + (row - view.row) * view.rowHeight;
const fullScale = () => (timeline.clientWidth - GUTTER - 12) / plan.end;
const fullRowHeight = () => Math.min(TALLEST_ROW, (timeline.clientHeight - RULER - 4) / Math.max(rowCount, 1));

function contextOf(canvas, height = canvas.clientHeight) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  return pen;
}

function boxOf(step) {
  const least = step.marks & FAULT ? 4 : 1.5;
  const height = Math.max(Math.min(view.rowHeight * 0.7, 30), least - 0.5);
  return [xOf(step.start), yOf(step.row + 0.5) - height / 2, Math.max((step.end - step.start) * view.scale - 1, least), height];
}

function paintBars(pen, list, colour, width, height) {
  pen.fillStyle = colour;
  for (const step of list) {
    const [x, y, w, h] = boxOf(step);
    if (x < width && x + w > GUTTER && y < height && y + h > RULER) pen.fillRect(x, y, w, h);
  }
}

function paintArrows(pen, pairs, colour, lineWidth, dashes = []) {
  const head = Math.min(7, 2 + view.rowHeight);
  pen.beginPath();
  for (const [from, to] of pairs) {
    const [x, y, toX, toY] = [xOf(from.end), yOf(from.row + 0.5), xOf(to.start), yOf(to.row + 0.5)];
    const angle = Math.atan2(toY - y, toX - x);
    if (from.row === to.row) continue;
    pen.moveTo(x, y);
    pen.lineTo(toX, toY);
    for (const turn of [-0.4, 0.4]) {
      pen.moveTo(toX, toY);
      pen.lineTo(toX - head * Math.cos(angle + turn), toY - head * Math.sin(angle + turn));
    }
  }
  Object.assign(pen, { strokeStyle: colour, lineWidth });
  pen.setLineDash(dashes);
  pen.stroke();
  pen.setLineDash([]);
}

// Messages and waits with an end in view, until they would only be a smear; and all those of the selected step.
function arrowsInView(width, height) {
  const inView = (step, time) => xOf(time) >= GUTTER && xOf(time) < width && yOf(step.row + 1) > RULER && yOf(step.row) < height;
  const found = { waits: [], messages: [], own: [] };
  for (const [from, to, kind] of arrows) {
    if (from === view.selected || to === view.selected) found.own.push([from, to]);
    else if (found.waits.length + found.messages.length <= MOST_ARROWS && (inView(from, from.end) || inView(to, to.start)))
      found[kind].push([from, to]);
  }
  found.tooMany = found.waits.length + found.messages.length > MOST_ARROWS;
  return found;
}

function paintRanks(pen, width, height, labels) {
  for (let rank = 0, labelAt = 0; rank < plan.ranks; rank++) {
    const [top, bottom] = [Math.max(yOf(firstRows[rank]), RULER), Math.min(yOf(firstRows[rank + 1]), height)];
    if (bottom <= top) continue;
    pen.fillStyle = rank % 2 ? "white" : "#f1f3f6";
    pen.fillRect(0, top, labels ? GUTTER - 1 : width, bottom - top);
    if (!labels || (top + bottom) / 2 < labelAt + 12) continue;
    labelAt = (top + bottom) / 2;
    labels.push([`rank ${rank}`, 8, labelAt + 4]);
  }
}

function paintFrame(pen, width, height) {
  const labels = [];
  const power = 10 ** Math.floor(Math.log10(80 / view.scale));
  const tick = power * [1, 2, 5, 10].find((factor) => power * factor * view.scale >= 80);
  pen.clearRect(0, 0, GUTTER - 1, height);
  pen.clearRect(0, 0, width, RULER);
  paintRanks(pen, width, height, labels);
  pen.fillStyle = "#5b6472";
  for (let count = Math.ceil(view.time / tick); xOf(count * tick) < width; count++) {
    pen.fillRect(xOf(count * tick), RULER - 14, 1, 14);
    labels.push([`${+(count * tick).toPrecision(7)} µs`, xOf(count * tick) + 4, RULER - 5]);
  }
  for (const label of labels) pen.fillText(...label);
}

function paint() {
  const [pen, width, height] = [contextOf(timeline), timeline.clientWidth, timeline.clientHeight];
  const seen = arrowsInView(width, height);
  const critical = steps.filter((step) => step.marks & CRITICAL && step.cause >= 0).map((step) => [steps[step.cause], step]);
  paintRanks(pen, width, height, null);
  pen.globalAlpha = view.trace ? 0.25 : 1;
  for (const [name, colour] of Object.entries(COLOURS)) paintBars(pen, stepsByColour[name], colour, width, height);
  if (!seen.tooMany) {
    const shade = `rgba(40, 48, 68, ${Math.max(0.08, Math.min(0.55, 8 / Math.sqrt(seen.messages.length + seen.waits.length + 1)))})`;
    paintArrows(pen, seen.waits, shade, 0.4, [3, 3]);
    paintArrows(pen, seen.messages, shade, 1.2);
  }
  paintArrows(pen, critical, COLOURS["critical path"], 2);
  pen.globalAlpha = 1;
  if (view.trace) {
    paintBars(pen, view.trace.steps, "#0b57c2", width, height);
    paintArrows(pen, view.trace.hops.slice(0, MOST_ARROWS), "#0b57c2", 1.5);
  }
  paintBars(pen, stepsByColour.fault, COLOURS.fault, width, height);
  if (view.selected) {
    const [x, y, w, h] = boxOf(view.selected);
    paintArrows(pen, view.trace ? [] : seen.own, "#1d2430", 1.5);
    pen.strokeRect(x - 2, y - 2, w + 4, h + 4);
  }
  paintFrame(pen, width, height);
  document.getElementById("hint").textContent = seen.tooMany ? "Zoom in to see the messages." : "Arrows are messages; dashed ones, waits.";
}

function repaint() {
  const clamp = (value, most) => Math.max(0, Math.min(value, most));
  view.time = clamp(view.time, plan.end * (1 - fullScale() / view.scale));
  view.row = clamp(view.row, rowCount - (timeline.clientHeight - RULER - 4) / view.rowHeight);
  if (!view.queued) requestAnimationFrame(() => ((view.queued = false), paint()));
  view.queued = true;
}

function fit() {
  Object.assign(view, { time: 0, row: 0, scale: fullScale(), rowHeight: fullRowHeight() });
  repaint();
}

// Keeps the point (x, y) where it is.
function zoom(timeFactor, rowFactor, x = timeline.clientWidth / 2, y = timeline.clientHeight / 2) {
  const scale = Math.min(Math.max(view.scale * timeFactor, fullScale()), fullScale() * 1e6);
  const rowHeight = Math.min(Math.max(view.rowHeight * rowFactor, fullRowHeight()), TALLEST_ROW);
  view.time += (x - GUTTER) * (1 / view.scale - 1 / scale);
  view.row += (y - RULER) * (1 / view.rowHeight - 1 / rowHeight);
  Object.assign(view, { scale, rowHeight });
  repaint();
}

function bringIntoView(step) {
  view.rowHeight = Math.max(view.rowHeight, 8);
  const [x, y] = boxOf(step);
  if (x < GUTTER || x > timeline.clientWidth) view.time = step.start - timeline.clientWidth / 2 / view.scale;
  if (y < RULER || y > timeline.clientHeight) view.row = step.row - timeline.clientHeight / 2 / view.rowHeight;
  repaint();
}

function stepAt(x, y) {
  let [nearest, least] = [null, 6];
  for (const step of steps) {
    const [left, top, w, h] = boxOf(step);
    const distance = Math.hypot(Math.max(left - x, x - left - w, 0), Math.max(top - y, y - top - h, 0));
    if (distance < least || (distance === least && !step.kind)) [nearest, least] = [step, distance];
  }
  return nearest;
}
