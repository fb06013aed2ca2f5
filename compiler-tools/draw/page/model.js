// The plan, unpacked from the flat arrays that page.c writes, and where each piece of its data comes from.
"use strict";

const plan = JSON.parse(document.getElementById("plan").textContent);
const [CRITICAL, FAULT, WARNING, STUCK] = [1, 2, 4, 8];
const [INPUT, OUTPUT, MESSAGES] = [0, 1, 4];
const BUFFER_FIELDS = 7;
const rowCount = plan.lanes.length / 2;
const steps = [];
const ordered = [];

for (let at = 0; at < plan.steps.length; ) {
  const [index, lane, start, end, marks, cause, kind, counter, line, laneId, number, inner, cells, from, to] =
    plan.steps.slice(at, (at += 15));
  const [rank, row] = plan.lanes.slice(2 * lane, 2 * lane + 2);
  steps[index] = { index, rank, row, start, end, marks, cause, kind, counter, line, laneId, number, inner, cells, from, to, at };
  ordered.push(steps[index]);
  at += 3 * (from + to);
}

function operandOf(step, position) {
  const [rank, buffer, cell] = plan.steps.slice(step.at + 3 * position, step.at + 3 * position + 3);
  return { rank, buffer, cell };
}

const cellId = ({ rank, buffer, cell }) => plan.buffers[BUFFER_FIELDS * rank + buffer] + cell;
const cellCount = (rank, buffer) => plan.buffers[BUFFER_FIELDS * rank + 5 + buffer];

// An event is a cell of input, or what a move makes of one cell of its operands.
const lastEvents = new Array(plan.cells);
for (let rank = 0; rank < plan.ranks; rank++)
  for (let cell = 0; cell < cellCount(rank, INPUT); cell++)
    lastEvents[cellId({ rank, buffer: INPUT, cell })] = { rank, buffer: INPUT, cell };

for (const step of ordered) {
  const ids = Array.from({ length: step.from + step.to }, (_, position) => cellId(operandOf(step, position)));
  step.events = [];
  for (let offset = 0; offset < step.cells && !(step.marks & STUCK); offset++) {
    const event = { step, sources: ids.slice(0, step.from).map((id) => lastEvents[id + offset]) };
    for (const id of ids.slice(step.from)) lastEvents[id + offset] = event;
    step.events.push(event);
  }
}

// A message is data that a step takes from a step of another rank, by whatever means. The other arrows are waits.
const arrows = [];
for (const step of steps) {
  const senders = new Set(step.events.flatMap((event) => event.sources.map((source) => source?.step)));
  step.senders = [...senders].filter((sender) => sender && sender.rank !== step.rank);
  for (const sender of step.senders) arrows.push([sender, step, "messages"]);
}
for (let at = 0; at < plan.needs.length; at += 2) {
  const [from, to] = [steps[plan.needs[at]], steps[plan.needs[at + 1]]];
  if (!to.senders.includes(from)) arrows.push([from, to, "waits"]);
}

// The inputs and steps that some events come from, and the hops between those steps.
function traceOf(events) {
  const seen = new Set(events);
  const trace = { inputs: [], steps: new Set(), hops: [], unwritten: false };
  for (const event of seen) {
    if (!event) trace.unwritten = true;
    else if (!event.step) trace.inputs.push(event);
    else {
      trace.steps.add(event.step);
      for (const source of event.sources) {
        seen.add(source);
        if (source?.step) trace.hops.push([source.step, event.step]);
      }
    }
  }
  trace.inputs.sort((a, b) => a.rank - b.rank || a.cell - b.cell);
  return trace;
}

function chunkName({ rank, buffer, cell }, cells = 1) {
  const part = (each) => Math.floor(each / plan.chunkCells) + (plan.chunkCells > 1 ? `.${each % plan.chunkCells}` : "");
  if (buffer === MESSAGES) return `message to rank ${rank}`;
  return `${["i", "o", "s", "packet s"][buffer]}[${part(cell)}${cells > 1 ? `…${part(cell + cells - 1)}` : ""}] of rank ${rank}`;
}

function stepName(step) {
  const parts = [["rank", step.rank], [plan.laneWord, step.laneId], [plan.stepWord, step.number]];
  return parts.filter(([, value]) => value >= 0).flat().join(" ") + (step.inner >= 0 ? `.${step.inner}` : "");
}

function bytesText(bytes) {
  const unit = Math.min(4, Math.max(0, Math.floor(Math.log2(bytes) / 10)));
  return `${+(bytes / 1024 ** unit).toPrecision(4)} ${["B", "KiB", "MiB", "GiB", "TiB"][unit]}`;
}
