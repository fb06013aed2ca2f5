/* Decodes a small call for the express kernels. See interpreter/express.h. Each function returns whether it fits. */
#include <string.h>

#include "interpreter/protocol/addressing.h"
#include "runtime/comm/comm.h"

typedef struct {
  const weft_comm *comm;
  const work_item *item;
  packet_parameter *result;
  uint32_t count;
} decoder;

static move_end end_of(const decoder *d, const code_word *at, uint32_t index) {
  const pass_position pass = {0};
  const peer_view self = own_view(d->item);
  bytecode_operand o = first_operand(at)[index].operand;
  uint64_t offset;
  move_shape whole = {0, d->item->chunk_bytes, 1, 1};
  move_end end = resolve_operand(d->item, pass, d->comm->arenas[o.rank] + CONTROL_BYTES, o, whole, 0, &offset);
  bind_buffer(&end, &self, o, offset);
  return end;
}

static bool decode_sources(const decoder *d, const code_word *at, packet_move *m, uint64_t *list) {
  const char *half = d->comm->launch.arena + CONTROL_BYTES;
  m->sources = (uint8_t)at->op.sources;
  for (uint32_t i = 0; i < at->op.sources; i++) {
    move_end end = end_of(d, at, i);
    if (end.packets) {
      list[i] = pair_key(end.peer, (uint32_t)(end.at - half));
      continue;
    }
    if (m->input || end.shadow) return false;
    m->input = end.at;
    m->input_bytes = (uint32_t)end.valid;
    m->input_place = (uint8_t)i;
    m->flags |= end.scaled ? PACKET_KERNEL_SCALES : 0;
  }
  if (m->input && m->sources == 1) m->sources = 0;
  if (m->input && m->sources) list[m->input_place] = list[!m->input_place];
  return true;
}

static bool decode_destinations(const decoder *d, const code_word *at, packet_move *m, uint64_t *list) {
  for (uint32_t i = at->op.sources; i < at->op.operands; i++) {
    move_end end = end_of(d, at, i);
    if (end.packets) {
      list[m->destinations++] = (uintptr_t)end.at;
      continue;
    }
    if (m->output || end.shadow) return false;
    m->output = end.at;
    m->output_bytes = (uint32_t)end.valid;
  }
  return true;
}

/* A lane without moves gets an empty one. */
static bool decode_lane(decoder *d, const code_word *at) {
  if (at->op.opcode == OPCODE_CREDIT) at = next_instruction(at);
  for (bool last = false; !last; at = next_instruction(at)) {
    packet_move m = {.step = at->op.step, .input_place = NO_PLACE};
    uint64_t *start = d->result->words + d->count;
    if (at->op.opcode != OPCODE_END && (at->op.opcode != OPCODE_MOVE || at->op.operands >= NO_PLACE)) return false;
    if (d->count + MOVE_WORDS + at->op.operands > MANY_WORDS) return false;
    if (!decode_sources(d, at, &m, start + MOVE_WORDS) ||
        !decode_destinations(d, at, &m, start + MOVE_WORDS + m.sources))
      return false;
    last = at->op.opcode == OPCODE_END || next_instruction(at)->op.opcode == OPCODE_END;
    m.flags |= (last ? PACKET_KERNEL_LAST : 0) |
               (at->op.flags & MOVE_FULL_SUM && d->item->epilogue.divisor ? PACKET_KERNEL_DIVIDES : 0);
    memcpy(start, &m, sizeof m);
    d->count += MOVE_WORDS + m.sources + m.destinations;
  }
  return true;
}

/* A word to a thread as far as the blocks allow, in small blocks, since their warps share a multiprocessor's loads. */
static void choose_grid(packet_header *h) {
  uint32_t least_warps = 4;
  uint32_t warps = (uint32_t)divide_up(h->bytes, (uint64_t)WARP_THREADS * PACKET_DATA_BYTES);
  uint32_t in_row = max_u32((uint32_t)divide_up(warps, h->max_blocks), least_warps / h->lanes);
  in_row = max_u32(1, min_u32(min_u32(in_row, warps), MAX_PACKET_THREADS / WARP_THREADS / h->lanes));
  h->blocks = min_u32((uint32_t)divide_up(warps, in_row), h->max_blocks);
  h->row_threads = in_row * WARP_THREADS;
}

static bool decode(const weft_comm *comm, const work_item *item, const rank_program *code, packet_parameter *result) {
  const launch *l = &comm->launch;
  decoder d = {comm, item, result, 0};
  if (l->ranks > MAX_PACKET_RANKS || !item->lanes || item->lanes > MAX_PACKET_LANES || l->packet_bytes > INT32_MAX ||
      item->chunk_bytes > INT32_MAX / 4)
    return false;
  result->header = (packet_header){.arena = l->arena,
                                   .arenas = l->arenas,
                                   .half_bytes = l->half_bytes,
                                   .signature = item->own.signature,
                                   .bytes = (uint32_t)item->chunk_bytes,
                                   .rank = l->rank,
                                   .ranks = l->ranks,
                                   .max_blocks = l->max_blocks,
                                   .scalar = item->own.scalar,
                                   .type = item->type,
                                   .reduction = item->reduction,
                                   .divisor = (uint8_t)item->epilogue.divisor,
                                   .scales = item->epilogue.scales,
                                   .report = l->report,
                                   .packet_bytes = l->packet_bytes,
                                   .timeout_ns = l->timeout_ns,
                                   .program = item->program,
                                   .lanes = (uint16_t)item->lanes};
  for (uint32_t index = 0; index < item->lanes; index++) {
    result->header.lane_starts[index] = (uint16_t)d.count;
    if (!decode_lane(&d, code->code + (size_t)index * code->lane_words)) return false;
  }
  result->header.word_count = (uint16_t)d.count;
  choose_grid(&result->header);
  return true;
}

static bool same_call(const work_item *a, const work_item *b) {
  return a->code == b->code && memcmp(&a->own, &b->own, sizeof a->own) == 0;
}

const packet_parameter *batch_packet(weft_comm *comm) {
  batch *b = &comm->batch;
  if (!comm->device->backend->launch_packet || comm->shared_launch || b->items.count != 1 || b->p2p_ops.count ||
      !b->packet_code)
    return NULL;
  if (!same_call(b->items.at, &b->packet_item) && !decode(comm, b->items.at, b->packet_code, &b->packet_call))
    b->packet_call.header.word_count = 0;
  b->packet_item = b->items.at[0];
  if (!b->packet_call.header.word_count) return NULL;
  b->blocks = b->packet_call.header.blocks;
  return &b->packet_call;
}
