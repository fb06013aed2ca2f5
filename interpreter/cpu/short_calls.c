/* Short calls, decoded once and then remembered. Interpreting such a call takes several times as long as moving its
 * data, so this does for the CPU what the packet kernel does for the GPU. It follows the same protocol and makes the
 * same moves as the interpreter, so each rank may take either. */
#include "interpreter/cpu/call_slots.h"
#include "interpreter/cpu/machine.h"
#include "interpreter/protocol/flags.h"

/* ---- Decoding. It resolves operands as for pass 0, which has the first slot. */

static const pass_position first_slot_pass = {0};

static char *first_slot_of(const machine *self, uint32_t rank) { return call_slot_at(self->work->arenas[rank], 0); }

static void add_operand(decoded_call *call, move_operand end, operand_base base, uintptr_t offset) {
  call->ends[call->operand_count] = end;
  call->places[call->operand_count] = (operand_place){.offset = offset, .base = base};
  call->operand_count++;
}

static void add_write(decoded_call *call, const char *at, uint64_t bytes) {
  call->writes[call->write_count++] = (slot_write){.at = at, .bytes = bytes};
}

static void add_sender(decoded_call *call, uint32_t rank) { call->senders[call->sender_count++] = (uint16_t)rank; }

static bool decode_move_operand(const machine *self, bytecode_operand operand, move_shape shape, decoded_call *call) {
  uint64_t offset;
  char *slot = first_slot_of(self, operand.rank);
  move_operand end = resolve_operand(self->item, first_slot_pass, slot, operand, shape, 0, &offset);
  if (end.shadow && end.valid < shape.bytes) return false;
  end.shadow = NULL;

  if (operand.space <= SPACE_OUTPUT) {
    add_operand(call, end, operand.space == SPACE_INPUT ? BASE_INPUT : BASE_OUTPUT, offset);
    return true;
  }

  add_operand(call, end, BASE_SLOT, (uintptr_t)end.at);
  if (operand.rank != self->item->rank) add_write(call, end.at, shape.bytes * (end.packets ? PACKET_EXPANSION : 1));
  return true;
}

static bool decode_move(const machine *self, const code_word *at, decoded_call *call, decoded_step *step) {
  const move_shape shape = shape_of(self->item, first_slot_pass, at);
  if (shape.rows != 1) return false;
  for (const code_word *word = first_operand(at); word < next_instruction(at); word++)
    if (!decode_move_operand(self, word->operand, shape, call)) return false;

  step->data = move_of(self->item, first_slot_pass, at->op, shape.bytes, step->data.ends);
  step->mover = cpu_move_function(&step->data);

  /* An empty move reads no packet. */
  for (uint32_t i = 0; shape.bytes && i < at->op.sources; i++)
    if (step->data.ends[i].packets) add_sender(call, step->data.ends[i].peer);
  return true;
}

/* A flag that is awaited lies in this rank's own slot, and any other in that of the rank that it names. */
static void decode_flags(const machine *self, const code_word *at, decoded_call *call) {
  const bool is_wait = at->op.opcode == OPCODE_WAIT;
  for (const code_word *word = first_operand(at); word < next_instruction(at); word++) {
    const uint32_t peer = word->operand.rank;
    char *slot = first_slot_of(self, is_wait ? self->item->rank : peer);
    char *flag = slot_of(self->item, slot, first_slot_pass, word->operand.chunk);
    add_operand(call, (move_operand){.peer = peer}, BASE_SLOT, (uintptr_t)flag);

    if (is_wait)
      add_sender(call, peer);
    else
      add_write(call, flag, PACKET_BYTES);
  }
}

/* A lane begins with its credits, so they need not be steps. A rank of one block always has its own. */
static bool decode_credits(const machine *self, const code_word *at, decoded_call *call) {
  if (call->credit_count + at->op.operands > MAX_DECODED_OPERANDS) return false;
  for (const code_word *word = first_operand(at); word < next_instruction(at); word++)
    if (word->operand.rank != self->item->rank)
      call->credits[call->credit_count++] = (needed_credit){.rank = word->operand.rank, .step = at->op.step};
  return true;
}

static bool decode_step(const machine *self, const code_word *at, decoded_call *call) {
  if (at->op.opcode == OPCODE_CREDIT) return decode_credits(self, at, call);
  if (call->step_count == MAX_DECODED_STEPS || call->operand_count + at->op.operands > MAX_DECODED_OPERANDS)
    return false;

  decoded_step *step = &call->steps[call->step_count++];
  *step = (decoded_step){.op = at->op, .data.ends = &call->ends[call->operand_count]};
  switch (at->op.opcode) {
  case OPCODE_MOVE: return decode_move(self, at, call, step);
  case OPCODE_POST:
  case OPCODE_WAIT: decode_flags(self, at, call); return true;
  default: return false;
  }
}

void decode_call(const machine *self, decoded_call *call) {
  const work_item *item = self->item;
  *call = (decoded_call){.signature = item->own.signature, .code_hash = item->code_hash};

  for (const code_word *at = item->code; at->op.opcode != OPCODE_END; at = next_instruction(at))
    if (!decode_step(self, at, call)) return;
  call->is_decoded = true;
}

/* ---- Running. */

static void bind_operands(const machine *self, decoded_call *call) {
  const entry_record *own = &self->item->own;
  const uint64_t scalar = own->scalar;
  const uintptr_t bases[BASES] = {[BASE_INPUT] = (uintptr_t)own->input,
                                  [BASE_OUTPUT] = (uintptr_t)own->output,
                                  [BASE_SLOT] = call_slot_offset(self->pass.number)};

  const operand_place *place = call->places, *last = place + call->operand_count;
  for (move_operand *end = call->ends; place < last; place++, end++) {
    end->at = (char *)(bases[place->base] + place->offset); /* NOLINT(performance-no-int-to-ptr) */
    end->scalar = scalar;
  }
}

/* A credit is good for many calls, so it is remembered. The acquire pairs with the rank's open_pass. */
static bool take_credit(machine *self, const needed_credit *credit) {
  const uint64_t pass = credited_pass_of_slot(self->pass.number);
  uint64_t *known_open = &self->space->known_open[credit->rank];
  if (grants_credit(*known_open, pass)) return true;

  self->step = credit->step;
  self->is_far_ahead = true;
  if (!await_credit(self->control, credit->rank, pass, &self->wait)) return false;
  self->is_far_ahead = false;
  *known_open = load_opened(self->control, credit->rank, ORDER_ACQUIRE);
  return true;
}

static void run_signals(const decoded_step *step, uint32_t flag) {
  for (uint32_t i = 0; i < step->op.operands; i++) post_flag_as_encoded(step->data.ends[i].at, flag, step->op.flags);
}

static bool run_waits(machine *self, const decoded_step *step, uint32_t flag) {
  for (uint32_t i = 0; i < step->op.operands; i++)
    if (!await_flag(step->data.ends[i].at, flag, &step->data.ends[i].peer, &self->wait)) return false;
  return true;
}

static bool run_step(machine *self, decoded_step *step, uint32_t flag, const wait_callback *for_packets) {
  self->step = step->op.step;
  if (step->mover) {
    step->data.flag = flag;
    return step->mover(self->space->math, &step->data, for_packets);
  }

  if (step->op.opcode == OPCODE_WAIT) return run_waits(self, step, flag);
  run_signals(step, flag);
  return true;
}

bool run_decoded_call(machine *self, decoded_call *call) {
  if (!check_failure(self)) return false;
  for (uint32_t i = 0; i < call->credit_count; i++)
    if (!take_credit(self, &call->credits[i])) return false;

  bind_operands(self, call);
  const uint32_t flag = pass_flag(call->signature, self->pass.number);
  const wait_callback for_packets = {.keep_waiting = back_off, .context = self};
  for (decoded_step *step = call->steps, *last = step + call->step_count; step < last; step++)
    if (!run_step(self, step, flag, &for_packets)) return false;

  for (uint32_t i = 0; i < call->write_count; i++)
    claim_later_slot(call->writes[i].at, call->writes[i].bytes, self->pass.number);
  for (uint32_t i = 0; i < call->sender_count; i++) note_heard(self, call->senders[i]);
  return true;
}
