/* The records of a traced block: one for each step, or one for each phase of the launch. */
#include "interpreter/cpu/machine.h"
#include "support/clock.h"

static void write_record(const machine *self, const trace_record *record) {
  const launch *work = self->work;
  trace_write(&work->trace[self->block], record, work->report, work->timeout_ns);
}

void begin_trace(machine *self) {
  self->space->trace = (block_trace){.phases = {.began = wall_clock_ns(), .program = NONE}};
}

void trace_entered(machine *self) {
  phase_times *phases = &self->space->trace.phases;
  if (phases->entered) return;

  phases->entered = wall_clock_ns();
  phases->program = self->item ? self->item->program : NONE;
  phases->pass = (uint32_t)self->pass.number;
}

void trace_moved(machine *self) { self->space->trace.phases.moved = wall_clock_ns(); }

void flush_step(machine *self) {
  if (self->space->trace.held_step.start) write_record(self, &self->space->trace.held_step);
  self->space->trace.held_step.start = 0;
}

static void trace_step(machine *self, uint64_t start) {
  instruction op = self->at->op;
  trace_record record = step_record(self->item, self->pass.number, op.opcode, op.step);
  record.start = start;
  record.end = wall_clock_ns();
  if (moves_data(op)) {
    move_shape shape = shape_of(self->item, self->pass, self->at);
    record.bytes = shape.bytes * shape.rows;
  }

  if (trace_extend(&self->space->trace.held_step, &record)) return;
  flush_step(self);
  self->space->trace.held_step = record;
}

void trace_instruction(machine *self, uint64_t start) {
  if (self->work->trace_detail == TRACE_STEPS)
    trace_step(self, start);
  else if (self->at->op.opcode == OPCODE_MOVE)
    trace_moved(self);
}

void end_trace(machine *self) {
  if (self->work->trace_detail != TRACE_PHASES) return;

  self->space->trace.phases.ended = wall_clock_ns();
  for (trace_span span = SPAN_ENTRY; span <= SPAN_EXIT; span++) {
    trace_record record = phase_record(&self->space->trace.phases, span);
    write_record(self, &record);
  }
}
