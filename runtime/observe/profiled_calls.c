#include "runtime/observe/profiled_calls.h"

#include "runtime/plugins/library.h"

static status find_plan_name(call_describer *self, program_id id, const char **name) {
  while (self->plan_names.count <= id) TRY(VECTOR_PUSH(&self->memory, self->plan_names, NULL));

  const char **kept = &self->plan_names.at[id];
  if (!*kept) *kept = plugin_lasting_copy(program_store_name(self->programs, id));
  *name = *kept;
  return *name ? OK : ERROR_MEMORY;
}

/* Takes the buffers of the next collective from call `*index` on, and moves past it. */
static void take_buffers(const observed_launch *seen, size_t *index, profiled_call *described) {
  weft_call storage;
  const weft_call *call;
  do call_at(seen->calls, (*index)++, &storage, &call); /* it has succeeded for this call before */
  while (is_p2p(call));

  described->input = call->input;
  described->output = call->output;
}

static void note_sender(const call_describer *self, uint32_t sender, profiled_calls *described) {
  if (peer_table_needs_proxy(self->peers, self->info->rank, sender)) rank_set_add(&described->remote_senders, sender);
}

/* Data comes with a flag to wait for, or as packets that name their writer. */
static void note_senders_of_instruction(const call_describer *self, const code_word *at, profiled_calls *described) {
  const code_word *operands = first_operand(at);
  for (uint32_t i = 0; i < at->op.operands; i++) {
    const bytecode_operand named = operands[i].operand;
    if (at->op.opcode == OPCODE_WAIT) note_sender(self, named.rank, described);
    if (at->op.opcode == OPCODE_MOVE && i < at->op.sources && named.space == SPACE_PACKETS)
      note_sender(self, named.writer, described);
  }
}

static void note_senders_of_program(const call_describer *self, const program *code, profiled_calls *described) {
  if (!peer_table_uses_network(self->peers)) return;

  const rank_program *own = &code->ranks[self->info->rank];
  for (uint32_t lane = 0; lane < own->lanes; lane++)
    for (const code_word *at = lane_code(own, lane); at->op.opcode != OPCODE_END; at = next_instruction(at))
      note_senders_of_instruction(self, at, described);
}

/* Adds the send or the receive of one segment of a collective's buffer. */
static status add_part(call_describer *self, profiled_call whole, weft_collective kind, uint32_t peer, uint32_t segment,
                       profiled_calls *described) {
  char *buffer = kind == WEFT_SEND ? (char *)whole.input : whole.output;
  profiled_call part = {.record = call_record_of(kind, whole.record.count, whole.record.type, NO_OPERATOR, peer, NONE),
                        .made_as = whole.made_as,
                        .output = buffer + segment * whole.record.count * type_bytes(whole.record.type)};
  return VECTOR_PUSH(&self->memory, described->calls, part);
}

static status add_parts(call_describer *self, profiled_call whole, profiled_calls *described) {
  const uint32_t root = whole.record.other;
  const bool is_root = self->info->rank == root;
  const bool sends_to_all = whole.made_as == WEFT_ALLTOALL || (whole.made_as == WEFT_SCATTER && is_root);
  const bool receives_from_all = whole.made_as == WEFT_ALLTOALL || (whole.made_as == WEFT_GATHER && is_root);

  if (whole.made_as == WEFT_GATHER) TRY(add_part(self, whole, WEFT_SEND, root, 0, described));
  for (uint32_t peer = 0; peer < self->info->ranks; peer++) {
    if (sends_to_all) TRY(add_part(self, whole, WEFT_SEND, peer, peer, described));
    if (receives_from_all) TRY(add_part(self, whole, WEFT_RECEIVE, peer, peer, described));
  }
  if (whole.made_as == WEFT_SCATTER) TRY(add_part(self, whole, WEFT_RECEIVE, root, 0, described));
  return OK;
}

static status add_collective(call_describer *self, profiled_call call, profiled_calls *described) {
  const program *code = program_store_at(self->programs, call.record.program)->program;
  note_senders_of_program(self, code, described);

  if (call.made_as == WEFT_ALLTOALL || call.made_as == WEFT_GATHER || call.made_as == WEFT_SCATTER)
    return add_parts(self, call, described);

  TRY(find_plan_name(self, call.record.program, &call.plan_name));
  call.uses_packets = code->packet_chunks != 0;
  return VECTOR_PUSH(&self->memory, described->calls, call);
}

static status add_p2p(call_describer *self, profiled_call call, const p2p_op *op, profiled_calls *described) {
  if (call.made_as == WEFT_RECEIVE) note_sender(self, call.record.other, described);

  call.output = op->buffer;
  return VECTOR_PUSH(&self->memory, described->calls, call);
}

status profiled_calls_describe(call_describer *describer, const observed_launch *seen, profiled_calls *described) {
  described->calls.count = 0;
  described->remote_senders = (rank_set){0};

  size_t next_call = 0;
  const p2p_op *next_op = seen->p2p_ops;
  for (uint32_t i = 0; i < seen->record_count; i++) {
    profiled_call call = {.record = seen->records[i], .made_as = seen->records[i].kind};
    if (is_collective(call.made_as)) {
      take_buffers(seen, &next_call, &call);
      if (call.record.program != NONE) TRY(add_collective(describer, call, described));
    } else {
      TRY(add_p2p(describer, call, next_op, described));
      next_op++;
    }
  }
  return OK;
}
