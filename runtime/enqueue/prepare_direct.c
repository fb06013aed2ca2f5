/* Decodes a direct call for the GPU's short path. See interpreter/flat.h. Each function returns whether it fits. */
#include <string.h>

#include "interpreter/cuda/kernel.h"
#include "runtime/comm/comm.h"

_Static_assert((int)MAX_DIRECT_MOVES == MAX_DIRECT_KERNEL_MOVES, "the cost model must know which calls fit");

static bool decode_move(const work_item *item, const code_word *at, direct_call *call) {
  if (call->move_count == MAX_DIRECT_KERNEL_MOVES || call->operand_count + at->op.operands > MAX_DIRECT_OPERANDS ||
      at->op.sources > MAX_DIRECT_SOURCES)
    return false;
  direct_move *m = &call->moves[call->move_count++];
  *m = (direct_move){0, call->operand_count, at->op.sources, (uint16_t)at->op.operands};
  for (uint32_t i = 0; i < at->op.operands; i++) {
    bytecode_operand o = first_operand(at)[i].operand;
    direct_operand *kept = &call->operands[call->operand_count++];
    uint64_t bytes = min_u64(item->chunk_bytes, minus_or_zero(item->segment_bytes, o.chunk * item->chunk_bytes));
    *kept = (direct_operand){o.rank, o.space == SPACE_OUTPUT, o.segment, o.chunk};
    if (o.space > SPACE_OUTPUT || o.shadow != NONE || kept->segment != o.segment || kept->chunk != o.chunk)
      return false;
    if (i && bytes != m->bytes) return false;
    call->has_tails |= bytes % VECTOR_BYTES != 0;
    m->bytes = bytes;
  }
  while (call->fan_in < at->op.sources) call->fan_in *= 2;
  return true;
}

static bool decode_flags(const work_item *item, const code_word *at, uint8_t *slots) {
  for (const code_word *word = first_operand(at); word < next_instruction(at); word++) {
    bytecode_operand o = word->operand;
    if (o.rank == item->rank || o.chunk >= NO_SLOT || slots[o.rank] != NO_SLOT) return false;
    slots[o.rank] = (uint8_t)o.chunk;
  }
  return true;
}

static bool decode_lane(const work_item *item, const code_word *at, direct_call *call) {
  for (at = next_instruction(at); at->op.opcode == OPCODE_MOVE; at = next_instruction(at))
    if (!decode_move(item, at, call)) return false;
  if (at->op.opcode == OPCODE_POST && decode_flags(item, at, call->post_slots)) at = next_instruction(at);
  call->exit_step = at->op.step;
  if (at->op.opcode == OPCODE_WAIT && decode_flags(item, at, call->wait_slots)) at = next_instruction(at);
  return at->op.opcode == OPCODE_END;
}

static bool has_usual_arithmetic(const work_item *item) {
  return item->reduction == REDUCE_SUM && (item->type == TYPE_F32 || item->type == TYPE_F16 || item->type == TYPE_BF16);
}

/* Tiles are as deep as leaves one for every block. */
bool batch_flatten(weft_comm *comm) {
  const batch *b = &comm->batch;
  launch *l = &comm->launch;
  const work_item *item = b->items.at;
  direct_call *call = &l->direct.call;
  if (!b->direct_code || b->items.count != 1U + item->has_fallback || b->p2p_ops.count || comm->shared_launch)
    return false;
  if (l->ranks > MAX_DIRECT_KERNEL_RANKS || item->epilogue.scales) return false;
  *call = (direct_call){.fan_in = 1};
  memset(call->post_slots, NO_SLOT, sizeof call->post_slots);
  memset(call->wait_slots, NO_SLOT, sizeof call->wait_slots);
  if (!decode_lane(item, b->direct_code->code, call) || (call->fan_in > 1 && !has_usual_arithmetic(item))) return false;
  if (!call->move_count) call->moves[call->move_count++] = (direct_move){.sources = 1, .operands = 1};
  call->tiles_on = (uint16_t)(item->replicas / call->move_count);
  call->moves_on = (uint16_t)(item->replicas % call->move_count);
  call->move_reciprocal = (uint32_t)divide_up(UINT32_C(1) << 31, call->move_count);
  uint64_t rows =
      call->move_count * divide_up(item->chunk_bytes, (uint64_t)kernel_threads(l, b->blocks) * VECTOR_BYTES);
  call->rows = (uint8_t)min_u64(divide_up(rows, item->replicas), MAX_DIRECT_SOURCES / call->fan_in);
  return true;
}
