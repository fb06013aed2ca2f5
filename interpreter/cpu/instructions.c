/* One lane's code, for one pass: it resolves each instruction's operands, and opcodes/execute.h executes it. */
#include "interpreter/cpu/call_slots.h"
#include "interpreter/cpu/machine.h"
#include "interpreter/opcodes/execute.h"
#include "interpreter/protocol/rows.h"
#include "support/clock.h"

/* This is inlined, and works on copies that no store can change. */
static inline __attribute__((always_inline)) void resolve_row(machine *self, move_shape shape, uint32_t row) {
  const work_item *item = self->item;
  const pass_position pass = self->pass;
  const peer_view own = own_view(item);
  const code_word *last = next_instruction(self->at);
  const peer_view *peers = self->space->peers;
  move_operand *end = self->space->ends;

  for (const code_word *word = first_operand(self->at); word < last; word++) {
    bytecode_operand operand = word->operand;
    const peer_view *owner = &peers[operand.rank];
    uint64_t offset;
    *end = resolve_operand(item, pass, owner->halves, operand, shape, row, &offset);
    bind_buffer(end, operand.rank == item->rank ? &own : owner, operand, offset);
    end++;
  }
}

/* A flag that is awaited lies in this rank's own arena, and any other in that of the rank that it names. */
static void resolve_flags(machine *self) {
  for (uint32_t i = 0; i < self->at->op.operands; i++) {
    bytecode_operand operand = first_operand(self->at)[i].operand;
    uint32_t holder = self->at->op.opcode == OPCODE_WAIT ? self->item->rank : operand.rank;
    self->space->ends[i].at = slot_of(self->item, self->space->peers[holder].halves, self->pass, operand.chunk);
    self->space->ends[i].peer = operand.rank;
  }
}

/* Lists only the credits that are not yet known, and returns their number. A p2p op has had its credit from its
 * queue. */
static uint32_t resolve_credits(machine *self, uint64_t pass) {
  if (self->p2p_op) return 0;

  uint32_t count = 0;
  for (const code_word *word = first_operand(self->at); word < next_instruction(self->at); word++) {
    uint32_t rank = word->operand.rank;
    if (!grants_credit(self->space->known_open[rank], pass)) self->space->ends[count++].peer = rank;
  }
  return count;
}

static bool has_foreign_operand(const move *described) {
  for (uint32_t i = 0; i < described->sources + described->destinations; i++)
    if (is_foreign(described->ends[i].at)) return true;
  return false;
}

/* A p2p op's move has the rank's buffer at one end, and scratch at the other. */
static void use_direct_buffer(machine *self) {
  const move_operand *own = &self->space->ends[self->p2p_op->sends ? 0 : 1];
  move_operand *scratch = &self->space->ends[self->p2p_op->sends ? 1 : 0];
  scratch->at = self->direct_buffer + self->pass.start;
  scratch->valid = own->valid;
}

static bool move_row(machine *self, uint64_t bytes) {
  if (self->p2p_op && self->p2p_op->list != NONE) {
    row_move rows = rows_of_p2p_op(&self->work->rows, self->p2p_op, self->space->ends, bytes);
    cpu_move_rows(self->space->math, &rows);
    return true;
  }

  if (self->p2p_op && self->direct_buffer) use_direct_buffer(self);

  const wait_callback for_packets = {.keep_waiting = back_off, .context = self};
  move described = move_of(self->item, self->pass, self->at->op, bytes, self->space->ends);
  bool reaches_buffers = awaits_entries(self->item) || self->direct_buffer;
  if (reaches_buffers && has_foreign_operand(&described)) return move_across_processes(self, &described);
  return cpu_move(self->space->math, &described, &for_packets);
}

PROTOCOL bool execute_move(const resolved_instruction *op, spin_wait *wait) {
  machine *self = wait->self;
  for (uint32_t row = 0; row < op->rows; row++) {
    if (row > 0) resolve_row(self, shape_of(self->item, self->pass, self->at), row);
    if (!move_row(self, op->bytes)) return false;
  }

  /* An empty move has read no packet. */
  if (!op->bytes) return true;
  for (uint32_t i = 0; i < self->at->op.sources; i++)
    if (op->operands[i].packets) note_heard(self, op->operands[i].peer);
  return true;
}

static bool run_instruction(machine *self) {
  const instruction encoded = self->at->op;
  resolved_instruction op = {.work = self->work,
                             .item = self->item,
                             .pass = self->pass.number,
                             .opcode = encoded.opcode,
                             .flags = encoded.flags,
                             .operands = self->space->ends,
                             .operand_count = encoded.operands,
                             .requests = &self->space->requests};
  self->step = encoded.step;

  if (moves_data(encoded)) {
    move_shape shape = shape_of(self->item, self->pass, self->at);
    op.bytes = shape.bytes;
    op.rows = shape.rows;
    resolve_row(self, shape, 0);
  } else if (opcode_takes(encoded.opcode, OPERANDS_CREDITS)) {
    op.pass = credited_pass(self->item, op.pass);
    op.operand_count = resolve_credits(self, op.pass);
  } else if (!opcode_takes(encoded.opcode, OPERANDS_PADDING)) {
    resolve_flags(self);
  }

  if (!execute_instruction(&op, NO_OPCODES, &self->wait)) return false;
  if (encoded.opcode == OPCODE_WAIT)
    for (uint32_t i = 0; i < op.operand_count; i++) note_heard(self, op.operands[i].peer);
  return true;
}

/* A credit belongs to the entry, and neither it nor padding is a step. */
static bool run_traced_instruction(machine *self) {
  if (self->at->op.opcode == OPCODE_CREDIT || self->at->op.opcode == OPCODE_SKIP) return run_instruction(self);

  trace_entered(self);
  uint64_t start = wall_clock_ns();
  if (!run_instruction(self)) return false;
  trace_instruction(self, start);
  return true;
}

static inline bool run_instructions(machine *self, bool (*run)(machine *self)) {
  for (; self->at->op.opcode != OPCODE_END; self->at = next_instruction(self->at))
    if (!run(self)) return false;
  return true;
}

bool run_lane(machine *self, uint32_t lane) {
  self->at = self->item->code + (size_t)lane * self->item->lane_words;
  if (!self->work->trace) return run_instructions(self, run_instruction);

  bool ended_well = run_instructions(self, run_traced_instruction);
  flush_step(self);
  return ended_well;
}
