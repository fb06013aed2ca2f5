/* Decodes a window of a lane's code, a word in each thread, so that every address and route is ready before the first
 * instruction runs. The block must meet between decoding and use. */
#pragma once

#include "interpreter/cuda/general/waiting.cuh"
#include "interpreter/protocol/addressing.h"
#include "kernels/cuda/move.cuh"

struct __align__(16) decoded_instruction {
  uint8_t opcode, flags, route, first; /* its first operand is so many words on */
  uint16_t sources, operands;
  uint64_t bytes;
};

struct __align__(16) instruction_extras {
  uint32_t rows, step;
  reduction_epilogue epilogue;
  uint32_t irregular; /* the stamp of the last decoding that found an end that is not ordinary */
};

/* All by word of the window. */
static __shared__ decoded_instruction instructions[WINDOW_WORDS];
static __shared__ instruction_extras extras[WINDOW_WORDS];
static __shared__ move_end ends[WINDOW_WORDS];

/* What a thread remembers of its own word. */
struct decoded_word {
  bytecode_operand operand;
  uint64_t offset; /* in a user buffer */
};

struct decoding {
  uint32_t lane;      /* NONE in a block that has none */
  uint32_t window;    /* its first word */
  uint32_t word, row; /* the instruction that is past its first row */
  uint32_t stamp;
};

DEVICE code_word fetch(const code_word *at) {
  code_word word;
  *(uint4 *)&word = __ldg((const uint4 *)at);
  return word;
}

DEVICE const code_word *own_word(const work_item &item, const decoding &where) {
  return item.code + (where.lane * (size_t)item.lane_words + where.window + threadIdx.x);
}

/* A block without a lane reads only OPCODE_END. */
DEVICE code_word fetch_own_word(const work_item &item, const decoding &where) {
  return where.lane != NONE && where.window + threadIdx.x < item.lane_words ? fetch(own_word(item, where))
                                                                            : code_word{};
}

/* The first operand of an instruction describes it too, so that a warp takes few different branches.
 * Peers' buffers stay unbound until bind_buffers. */
template <class Halves>
DEVICE decoded_word decode(const work_item &item, pass_position pass, const decoding &where, code_word word,
                           Halves halves_at) {
  decoded_word result = {word.operand, 0};
  bytecode_operand o = word.operand;
  if (o.space < SPACE_INPUT) {
    if (word.op.opcode == OPCODE_END || word.op.opcode == OPCODE_SKIP)
      instructions[threadIdx.x].opcode = word.op.opcode;
    return result;
  }
  uint32_t owner = threadIdx.x - o.back;
  const code_word head[2] = {fetch(own_word(item, where) - o.back), fetch(own_word(item, where) - o.back + 1)};
  instruction op = head[0].op;
  char *halves = halves_at(op.opcode == OPCODE_WAIT ? item.rank : o.rank);
  uint8_t first = (uint8_t)(first_operand(head) - head);
  move_shape shape = {};
  move_end end = {nullptr, o.rank};
  if (moves_data(op)) {
    shape = shape_of(&item, pass, head);
    end = resolve_operand(&item, pass, halves, o, shape, owner == where.word ? where.row : 0, &result.offset);
    const peer_view self = own_view(&item);
    if (o.rank == item.rank) bind_buffer(&end, &self, o, result.offset);
    if (!is_ordinary(end, shape.bytes)) extras[owner].irregular = where.stamp;
  } else if (o.space == SPACE_FLAG) {
    end.at = slot_of(&item, halves, pass, o.chunk);
  }
  ends[threadIdx.x] = end;
  if (o.back != first) return result;
  move described = move_of(&item, pass, op, shape.bytes, nullptr);
  instructions[owner] = {op.opcode,  op.flags,   (uint8_t)choose_route(described, op.flags & MOVE_PACKETS),
                         first,      op.sources, (uint16_t)op.operands,
                         shape.bytes};
  extras[owner].rows = shape.rows;
  extras[owner].step = op.step;
  extras[owner].epilogue = described.epilogue;
  return result;
}

/* Completes the operands in the buffers of peers, once their entries have come. */
DEVICE void bind_buffers(const work_item &item, const decoded_word &word, uint32_t stamp) {
  bytecode_operand o = word.operand;
  if ((o.space != SPACE_INPUT && o.space != SPACE_OUTPUT) || o.rank == item.rank) return;
  move_end bound;
  bind_buffer(&bound, &peers[o.rank], o, word.offset);
  ends[threadIdx.x].at = bound.at;
  ends[threadIdx.x].scalar = bound.scalar;
  if ((uintptr_t)bound.at % VECTOR_BYTES) extras[threadIdx.x - o.back].irregular = stamp;
}
