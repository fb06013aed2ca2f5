// The side panels, and all that the user can do. Text only ever enters the page as text.

const byId = (id) => document.getElementById(id);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const line = (...children) => make("p", {}, ...children);
const link = (text, onclick) => make("button", { className: "link", onclick }, text);
const stepLink = (text, step) => (step ? link(text, () => (select(step), bringIntoView(step))) : text);

function showTrace(name, events) {
  const MOST_LISTED = 40;
  const listed = (all, each) => [...all.slice(0, MOST_LISTED).map(each), ...(all.length > MOST_LISTED ? [`… (${all.length} in all)`] : [])];
  const trace = (view.trace = traceOf(events));
  const way = [...trace.steps].sort((a, b) => a.start - b.start || a.index - b.index);
  const inputs = [...(trace.unwritten ? ["a chunk that nothing has written"] : []), ...listed(trace.inputs, (input) => chunkName(input))];
  byId("trace").replaceChildren(
    make("h2", {}, `Trace of ${name}`),
    line(`It comes from ${inputs.join(", ")}.`),
    ...listed(way, (step) => line(stepLink(stepName(step), step))),
    line(make("button", { onclick: clearTrace }, "Clear")),
  );
  repaint();
}

function clearTrace() {
  view.trace = null;
  byId("trace").replaceChildren();
  repaint();
}

function operandLink(step, position) {
  const name = chunkName(operandOf(step, position), step.cells);
  const events = position < step.from ? step.events.map((event) => event.sources[position]) : step.events;
  return line(position >= step.from ? "writes " : position ? "adds " : "reads ", events.length ? link(name, () => showTrace(name, events)) : name);
}

function select(step) {
  view.selected = step;
  repaint();
  if (!step) return clearTrace();
  const action = ["moves data", "signals", "waits on", "flushes its queue", "only orders other steps"][step.kind];
  byId("step").className = "";
  byId("step").replaceChildren(
    line(make("b", {}, stepName(step)), step.line >= 0 ? `, line ${step.line}` : ""),
    line(step.marks & STUCK ? "can never run" : `${step.start.toFixed(2)} to ${step.end.toFixed(2)} µs${step.marks & CRITICAL ? ", on the critical path" : ""}`),
    ...(step.cells ? Array.from({ length: step.from + step.to }, (_, position) => operandLink(step, position)) : [line(`${action} ${plan.counters[step.counter] ?? ""}`)]),
    ...(step.cause >= 0 ? [line("last waited for ", stepLink(stepName(steps[step.cause]), steps[step.cause]))] : []),
  );
}

// A grid with a row for each rank. Returns a function that gives the row and column of a mouse event.
function paintGrid(canvas, columns, tallest, paintCells) {
  const height = Math.min(tallest, plan.ranks * Math.max(4, Math.min(28, canvas.clientWidth / columns)));
  canvas.style.height = `${height}px`;
  const [pen, w, h] = [contextOf(canvas, height), canvas.clientWidth / columns, height / plan.ranks];
  const gap = Math.min(w, h) > 4 ? 1 : 0;
  paintCells((row, column, colour, span = 1) => {
    pen.fillStyle = colour;
    pen.fillRect(column * w, row * h, Math.max(w * span - gap, 1), Math.max(h - gap, 1));
  });
  const index = (position, size, count) => Math.max(0, Math.min(count - 1, Math.floor(position / size)));
  return (event) => [index(event.offsetY, h, plan.ranks), index(event.offsetX, w, columns)];
}

function paintOutputs() {
  const counts = Array.from({ length: plan.ranks }, (_, rank) => cellCount(rank, OUTPUT));
  const columns = counts.reduce((a, b) => Math.max(a, b), 1);
  const eventOf = (rank, cell) => lastEvents[cellId({ rank, buffer: OUTPUT, cell })];
  const locate = paintGrid(byId("outputs"), columns, 200, (fill) => {
    const stride = Math.ceil(columns / 400);
    for (let rank = 0; rank < plan.ranks; rank += Math.ceil(plan.ranks / 400))
      for (let cell = 0; cell < counts[rank]; cell += stride) fill(rank, cell, eventOf(rank, cell) ? "#b9cfeb" : "#eceef1", stride);
  });
  const chunkAt = (event) => (([rank, cell]) => cell < counts[rank] && { rank, buffer: OUTPUT, cell })(locate(event));
  byId("outputs").onmousemove = (event) => (byId("outputs").title = chunkAt(event) ? chunkName(chunkAt(event)) : "");
  byId("outputs").onclick = (event) => {
    const chunk = chunkAt(event);
    if (chunk) showTrace(chunkName(chunk), [eventOf(chunk.rank, chunk.cell)]);
  };
}

function paintTraffic() {
  const bytes = new Map();
  let most = 0;
  for (let at = 0; at < plan.traffic.length; at += 3) {
    bytes.set(plan.traffic[at] * plan.ranks + plan.traffic[at + 1], plan.traffic[at + 2]);
    most = Math.max(most, plan.traffic[at + 2]);
  }
  const locate = paintGrid(byId("traffic"), plan.ranks, 348, (fill) => {
    for (let rank = 0; rank < plan.ranks; rank++)
      if (plan.ranks > 64) fill(rank, 0, "#eceef1", plan.ranks);
      else for (let to = 0; to < plan.ranks; to++) fill(rank, to, "#eceef1");
    for (const [pair, amount] of bytes) fill(Math.floor(pair / plan.ranks), pair % plan.ranks, `hsl(215 75% ${85 - (50 * amount) / most}%)`);
  });
  const say = (text) => (byId("traffic-note").textContent = text);
  byId("traffic").onmouseleave = () => say(`From the row's rank to the column's. The darkest is ${bytesText(most)}.`);
  byId("traffic").onmouseleave();
  byId("traffic").onmousemove = (event) => {
    const [from, to] = locate(event);
    say(`From rank ${from} to rank ${to}: ${bytesText(bytes.get(from * plan.ranks + to) ?? 0)}`);
  };
}

function listDiagnostics() {
  const entries = plan.diagnostics.map((entry) =>
    make("div", { className: entry.error ? "error" : "warning" },
      line(make("b", {}, `${entry.kind}${entry.line >= 0 ? `, line ${entry.line}` : ""}: `), stepLink(entry.message, steps[entry.step])),
      ...entry.remarks.map(([text, index]) => line(stepLink(text, steps[index]))),
      make("p", { className: "quiet" }, entry.help)));
  if (entries.length) byId("diagnostics").append(make("h2", {}, "Diagnostics"), ...entries.slice(0, 3));
  if (entries.length > 3) byId("diagnostics").append(make("details", {}, make("summary", {}, `${entries.length - 3} more`), ...entries.slice(3)));
}

function listenToTimeline() {
  let drag = null;
  timeline.onpointerdown = (event) => {
    drag = { x: event.clientX, y: event.clientY, time: view.time, row: view.row, moved: false };
    timeline.setPointerCapture(event.pointerId);
  };
  timeline.onpointermove = (event) => {
    if (!drag || !(drag.moved ||= Math.hypot(event.clientX - drag.x, event.clientY - drag.y) > 3)) return;
    view.time = drag.time - (event.clientX - drag.x) / view.scale;
    view.row = drag.row - (event.clientY - drag.y) / view.rowHeight;
    repaint();
  };
  timeline.onpointerup = (event) => {
    if (drag && !drag.moved) select(stepAt(event.offsetX, event.offsetY));
    drag = null;
  };
  timeline.onwheel = (event) => {
    const factor = Math.exp(-(event.deltaY || event.deltaX) / 300);
    event.preventDefault();
    zoom(event.shiftKey ? 1 : factor, event.shiftKey ? factor : 1, event.offsetX, event.offsetY);
  };
  const buttons = { "time-in": [2, 1], "time-out": [0.5, 1], "rows-in": [1, 2], "rows-out": [1, 0.5] };
  for (const [id, factors] of Object.entries(buttons)) byId(id).onclick = () => zoom(...factors);
  byId("fit").onclick = fit;
}

document.title = byId("name").textContent = plan.name;
byId("summary").textContent = `${plan.summary}; ${plan.verdict}. ${steps.length.toLocaleString("en")} steps. ` +
  (plan.stuck ? `${plan.stuck} can never run.` : `Predicted for ${plan.size} on ${plan.topology}: ${plan.us.toFixed(2)} µs.`);
for (const [name, colour] of Object.entries(COLOURS))
  if (stepsByColour[name].length) byId("legend").append(make("span", { className: "swatch", style: `background: ${colour}` }), `${name} \u2003`);
listDiagnostics();
listenToTimeline();
window.onresize = () => (fit(), paintOutputs(), paintTraffic());
byId("hint").textContent = "Arrows are messages; dashed ones, waits.";
window.onresize();
