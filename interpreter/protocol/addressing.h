/* From operands to addresses, for both interpreters.
 *
 * Chunks are whole vectors long, so the last ones of a segment may be short or empty. Scratch and packets are always
 * moved at full length, and every cell holds at least one vector: a poll that orders other steps is never empty. */
#ifndef WEFT_INTERPRETER_PROTOCOL_ADDRESSING_H
#define WEFT_INTERPRETER_PROTOCOL_ADDRESSING_H

#include "interpreter/abi/launch.h"

typedef struct {
  uint64_t number; /* of the pass, in the communicator or channel */
  uint64_t start;  /* of its slice, in each chunk */
  uint32_t replica;
} pass_position;

/* A move is done a row at a time. A row is a chunk, or all of them where they touch each other in every buffer. */
typedef struct {
  uint64_t offset, bytes;
  uint32_t rows, row_chunks;
} move_shape;

SHARED_INLINE uint64_t cell_offset(const work_item *item, uint64_t width, uint32_t cell, uint32_t start) {
  if (cell == item->chunk_cells) return width;
  return VECTOR_BYTES * (cell + ((width / VECTOR_BYTES - item->chunk_cells) * start >> 32));
}

/* Code that cuts chunks into cells has one replica. */
SHARED_INLINE move_shape shape_of(const work_item *item, pass_position pass, const code_word *at) {
  uint64_t width =
      max_u64(min_u64(item->slice_bytes, item->chunk_bytes - pass.start), (uint64_t)item->chunk_cells * VECTOR_BYTES);
  move_shape shape = {pass.replica * item->share_bytes, 0, at->op.chunks, 1};
  shape.bytes = min_u64(minus_or_zero(width, shape.offset), item->share_bytes);
  if (item->chunk_cells > 1 && at->op.flags & MOVE_PARTIAL) {
    shape.offset = cell_offset(item, width, at[1].range.first_cell, at[1].range.first_start);
    shape.bytes = cell_offset(item, width, at[1].range.end_cell, at[1].range.end_start) - shape.offset;
  } else if (item->share_bytes == item->chunk_bytes) {
    shape.bytes *= shape.rows;
    shape.row_chunks = shape.rows;
    shape.rows = 1;
  }
  return shape;
}

SHARED_INLINE char *slot_of(const work_item *item, char *halves, pass_position pass, uint32_t slot) {
  return half_of(item, halves, pass.number) + (uint64_t)(pass.replica * item->flag_slots + slot) * PACKET_BYTES;
}

/* An operand in a user buffer gets only its `offset` there, since the buffer may not be known yet. */
SHARED_INLINE move_end resolve_operand(const work_item *item, pass_position pass, char *halves, bytecode_operand o,
                                       move_shape shape, uint32_t row, uint64_t *offset) {
  char *half = half_of(item, halves, pass.number), *scratch = half + item->packet_bytes + shape.offset;
  uint32_t chunk = o.chunk + row;
  move_end end = {NULL, o.writer, o.space == SPACE_PACKETS, o.raw && item->epilogue.scales, shape.bytes, NULL, 0};
  *offset = 0;
  if (o.space == SPACE_PACKETS) {
    end.at = half + item->flag_bytes + 2 * (chunk * item->slice_bytes + shape.offset);
  } else if (o.space == SPACE_SCRATCH) {
    end.at = scratch + chunk * item->slice_bytes;
  } else {
    uint64_t begin = chunk * item->chunk_bytes + pass.start + shape.offset;
    end.valid = minus_or_zero(min_u64((chunk + shape.row_chunks) * item->chunk_bytes, item->segment_bytes), begin);
    if (end.valid) *offset = o.segment * item->segment_bytes + begin;
    if (o.shadow != NONE) end.shadow = scratch + (o.shadow + row) * item->slice_bytes;
  }
  return end;
}

SHARED_INLINE peer_view own_view(const work_item *item) {
  peer_view self = {NULL, item->own.input, item->own.output, item->own.scalar};
  return self;
}

SHARED_INLINE void bind_buffer(move_end *end, const peer_view *owner, bytecode_operand o, uint64_t offset) {
  if (o.space > SPACE_OUTPUT) return;
  end->at = (o.space == SPACE_INPUT ? owner->input : owner->output) + offset;
  end->scalar = owner->scalar;
}

SHARED_INLINE move move_of(const work_item *item, pass_position pass, instruction op, uint64_t bytes,
                           const move_end *ends) {
  move m = {ends,
            op.sources,
            op.operands - op.sources,
            bytes,
            item->type,
            item->reduction,
            epilogue_of_move(item->epilogue, op.flags & MOVE_FULL_SUM),
            pass_flag(item->own.signature, pass.number)};
  return m;
}

/* The rows of a send go as one piece, with any gaps between them. Code that is replicated has one row to a move. */
SHARED_INLINE proxy_request send_request(const launch *l, const work_item *item, const move_end *ends, uint64_t bytes,
                                         uint32_t rows) {
  proxy_request r = {(uint64_t)(ends[0].at - l->arena),
                     (uint64_t)(ends[1].at - l->arena),
                     (rows - 1) * item->slice_bytes + bytes,
                     (uint16_t)real_rank(item, ends[1].peer),
                     false,
                     0};
  return r;
}

SHARED_INLINE proxy_request notify_request(const launch *l, const work_item *item, uint32_t peer, const char *slot,
                                           uint32_t flag) {
  proxy_request r = {pair_key(flag, 0), (uint64_t)(slot - l->arena), 0, (uint16_t)real_rank(item, peer), false, 0};
  return r;
}

#endif
