/* Decodes a window of a lane's code, a word in each thread, so that every address and route is ready before the first
 * instruction runs. A barrier must stand between decoding and use. */
#pragma once

#include "interpreter/cuda/general/state.cuh"
#include "interpreter/protocol/addressing.h"
#include "kernels/cuda/move.cuh"

/* Each of these two is one 16-byte load. */
struct __align__(16) decoded_instruction {
  uint8_t opcode, flags;
  uint8_t route; /* of a move, from choose_route */
  uint8_t first; /* its first operand is so many words on */
  uint16_t sources, operands;
  uint64_t bytes; /* of a row */
};

struct __align__(16) instruction_extras {
  uint32_t rows, step;
  reduction_epilogue epilogue; /* of a move */
  /* The stamp of the last decoding that found it without a route, or an operand not ordinary. Any operand's thread may
   * write it, and since each decoding has a new stamp, nobody needs to clear it first. */
  uint32_t irregular;
};

/* All by word of the window. */
static __shared__ decoded_instruction instructions[WINDOW_WORDS];
static __shared__ instruction_extras extras[WINDOW_WORDS];
static __shared__ move_operand ends[WINDOW_WORDS];

/* What a thread remembers of its own word. */
struct decoded_word {
  bytecode_operand operand;
  uint64_t offset; /* in a user buffer */
  bool is_source;  /* of a move */
};

/* A block's place in its code. */
struct code_position {
  uint32_t lane;   /* NONE in a block that has none */
  uint32_t window; /* its first word, in the lane */
  uint32_t word;   /* of the next instruction, in the window */
  uint32_t row;    /* the next of that instruction; every row after the first is decoded anew */
  uint32_t stamp;  /* of the latest decoding */
};

/* Shared memory may still hold the stamps of an earlier launch. One that is taken for new only costs a slower loop, and
 * starting from the pass makes that rare. */
DEVICE uint32_t first_stamp(uint64_t pass) {
  constexpr int BITS_FOR_DECODINGS = 8;
  return (uint32_t)pass << BITS_FOR_DECODINGS;
}

DEVICE code_word fetch(const code_word *at) {
  code_word word;
  *(uint4 *)&word = __ldg((const uint4 *)at);
  return word;
}

DEVICE const code_word *own_word(const work_item &item, const code_position &where) {
  return item.code + (where.lane * (size_t)item.lane_words + where.window + threadIdx.x);
}

/* Past the end of the lane, and in a block without one, a thread reads OPCODE_END. */
DEVICE code_word fetch_own_word(const work_item &item, const code_position &where) {
  const bool exists = where.lane != NONE && where.window + threadIdx.x < item.lane_words;
  return exists ? fetch(own_word(item, where)) : code_word{};
}

/* Fills in the entries of the instruction at word `owner`. */
DEVICE void describe_instruction(const work_item &item, pass_position pass, instruction op, move_shape shape,
                                 uint32_t owner, uint8_t first, uint32_t stamp) {
  const move described = move_of(&item, pass, op, shape.bytes, nullptr);
  const uint32_t route = choose_route(described, op.flags & MOVE_PACKETS);
  if (!has_route(described, route)) extras[owner].irregular = stamp;

  instructions[owner] = {.opcode = op.opcode,
                         .flags = op.flags,
                         .route = (uint8_t)route,
                         .first = first,
                         .sources = op.sources,
                         .operands = (uint16_t)op.operands,
                         .bytes = shape.bytes};
  extras[owner].rows = shape.rows;
  extras[owner].step = op.step;
  extras[owner].epilogue = described.epilogue;
}

/* Decodes the calling thread's word. `halves_of_rank(rank)` says where a rank's halves are. Operands in the buffers of
 * peers stay incomplete until bind_buffers. `network_shift` is the launch's, or a constant 0 in a kernel that never has
 * a proxy.
 *
 * The thread of an instruction's first operand also describes the instruction, so that a warp takes few different
 * branches. Only END and SKIP have no operand to do that. */
template <class Halves>
DEVICE decoded_word decode(const work_item &item, pass_position pass, const code_position &where, code_word word,
                           Halves halves_of_rank, uint64_t network_shift) {
  decoded_word result = {.operand = word.operand};
  const bytecode_operand operand = word.operand;
  if (operand.space < SPACE_INPUT) {
    if (word.op.opcode == OPCODE_END || word.op.opcode == OPCODE_SKIP)
      instructions[threadIdx.x].opcode = word.op.opcode;
    return result;
  }

  /* The instruction is fetched with the word after it, which may be its cell range. */
  const uint32_t owner = threadIdx.x - operand.back;
  const code_word *owner_at = own_word(item, where) - operand.back;
  const code_word head[2] = {fetch(owner_at), fetch(owner_at + 1)};
  const instruction op = head[0].op;
  char *halves = halves_of_rank(op.opcode == OPCODE_WAIT ? item.rank : operand.rank);
  if (operand.networked) halves = shifted(halves, network_shift);
  const uint8_t first = (uint8_t)(first_operand(head) - head);

  move_shape shape = {};
  move_operand end = {.peer = operand.rank};
  if (moves_data(op)) {
    shape = shape_of(&item, pass, head);
    end = resolve_operand(&item, pass, halves, operand, shape, owner == where.word ? where.row : 0, &result.offset);
    result.is_source = operand.back < first + op.sources;
    const peer_view self = own_view(&item);
    if (operand.rank == item.rank) bind_buffer(&end, &self, operand, result.offset);
    const move described = move_of(&item, pass, op, shape.bytes, nullptr);
    if (!is_ordinary(end, described, op.flags & MOVE_PACKETS)) extras[owner].irregular = where.stamp;
  } else if (operand.space == SPACE_FLAG) {
    end.at = slot_of(&item, halves, pass, operand.chunk);
  }
  ends[threadIdx.x] = end;

  if (operand.back == first) describe_instruction(item, pass, op, shape, owner, first, where.stamp);
  return result;
}

/* Completes the calling thread's operand if it is in the buffer of a peer, whose entry must have come. */
DEVICE void bind_buffers(const work_item &item, const decoded_word &word, uint32_t stamp) {
  const bytecode_operand operand = word.operand;
  if (!is_user_operand(operand) || operand.rank == item.rank) return;

  move_operand bound;
  bind_buffer(&bound, &peers[operand.rank], operand, word.offset);
  ends[threadIdx.x].at = bound.at;
  ends[threadIdx.x].scalar = bound.scalar;
  if ((uintptr_t)bound.at % VECTOR_BYTES) extras[threadIdx.x - operand.back].irregular = stamp;
}
