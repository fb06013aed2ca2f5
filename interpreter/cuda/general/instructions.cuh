/* Runs a decoded window. The threads of a block leave together if one of them gave up. */
#pragma once

#include "interpreter/cuda/general/indexed.cuh"

/* The block has met since its last move, so the fence covers all its threads. It pairs with await_flag. */
DEVICE void post(uint32_t flag, uint8_t flags, const move_end &slot) {
  if (flags & POST_RELEASE && flags & POST_REMOTE) return store_release((uint64_t *)slot.at, pair_key(flag, 0));
  if (flags & POST_RELEASE) fence_device();
  store_relaxed((uint64_t *)slot.at, pair_key(flag, 0));
}

DEVICE bool await_flag(uint32_t flag, const move_end &slot) {
  const uint64_t *at = (const uint64_t *)slot.at;
  for (spin_wait wait; load_acquire(at) >> 32 != flag;)
    if (!wait.keep_waiting(&slot.peer)) return false;
  return true;
}

enum kernel_kind { KERNEL_SINGLE_PASS, KERNEL_GENERAL, KERNEL_INDEXED };
enum stop_reason { PASS_ENDED, NEEDS_DECODING, GAVE_UP };

/* Starts at `where.word`. Credits have been seen to. */
template <kernel_kind KIND> DEVICE stop_reason run_window(const work_item &item, uint64_t pass, decoding &where) {
  const uint32_t flag = pass_flag(item.own.signature, pass), type = item.type, reduction = item.reduction;
  /* In ordinary moves of one whole chunk, a thread has the same bytes each time, so the block need not meet. */
  bool unmet = false;
  while (where.word < WINDOW_WORDS) {
    const decoded_instruction op = instructions[where.word];
    const instruction_extras extra = extras[where.word];
    const move_end *operands = ends + where.word + op.first;
    const bool ordinary = extra.irregular != where.stamp;
    const bool alone = op.opcode == OPCODE_MOVE && op.flags & MOVE_ONE_CHUNK && ordinary;
    if (op.opcode == OPCODE_END) return PASS_ENDED;
    if (__builtin_expect(unmet, 0) && !alone && op.opcode != OPCODE_WAIT) __syncthreads();
    unmet = alone;
    if (threadIdx.x == 0) position.step = extra.step;
    const bool traced = KIND == KERNEL_INDEXED && state.own.trace && op.opcode != OPCODE_CREDIT;
    const uint64_t start = traced ? time_ns() : 0;
    if (op.opcode == OPCODE_MOVE) {
      const move described = {operands,       op.sources, uint32_t(op.operands - op.sources), op.bytes, type, reduction,
                              extra.epilogue, flag};
      const uint32_t next = where.word + op.first + op.operands;
      const bool is_last = KIND == KERNEL_SINGLE_PASS && instructions[next].opcode == OPCODE_END;
      const bool moved = (KIND == KERNEL_INDEXED && move_listed_rows(described)) ||
                         cuda_move<KERNEL_THREADS, spin_wait>(described, op.route, ordinary);
      if (is_last) return PASS_ENDED; /* and so has the launch */
      if (!alone && !all_succeed(moved)) return GAVE_UP;
      if (traced && where.row + 1 < extra.rows) trace_instruction(where.word, pass, start);
      if (KIND != KERNEL_SINGLE_PASS && ++where.row < extra.rows) return NEEDS_DECODING;
      where.row = 0;
    } else if (op.opcode == OPCODE_POST) {
      if (threadIdx.x < op.operands) post(flag, op.flags, operands[threadIdx.x]);
    } else if (op.opcode == OPCODE_WAIT) {
      /* From the last thread down, so that waiting begins while the first warp is still in a fence. */
      const uint32_t index = blockDim.x - 1 - threadIdx.x;
      if (!all_succeed(index >= op.operands || await_flag(flag, operands[index]))) return GAVE_UP;
    } else if (op.opcode == OPCODE_SKIP) {
      break;
    } else if (KIND != KERNEL_SINGLE_PASS && op.opcode != OPCODE_CREDIT &&
               !all_succeed(threadIdx.x || run_request(where.word, flag))) {
      return GAVE_UP;
    }
    if (traced) trace_instruction(where.word, pass, start);
    where.word += op.first + op.operands;
  }
  where.window += WINDOW_WORDS;
  where.word = 0;
  __syncthreads();
  return NEEDS_DECODING;
}
