/* Runs a decoded window. All threads of the block take part in moves, and share out the flags of a signal or a wait.
 * Thread 0 runs any other opcode through the switch of opcodes/execute.h. If one thread gives up, all leave. */
#pragma once

#include "interpreter/cuda/general/decoding.cuh"
#include "interpreter/cuda/general/rows.cuh"
#include "interpreter/cuda/general/switch_moves.cuh"
#include "interpreter/cuda/tracing.cuh"
#include "interpreter/opcodes/execute.h"

/* Each kernel has its own copy of the interpreter, without what it does not need. */
enum kernel_kind {
  KERNEL_SINGLE_PASS,
  KERNEL_SINGLE_PASS_TILED,
  KERNEL_MULTI_PASS,
  KERNEL_PACKET_GROUP,
  KERNEL_GENERAL,
  KERNEL_INDEXED
};

template <kernel_kind KIND>
constexpr bool IS_SINGLE_PASS = KIND == KERNEL_SINGLE_PASS || KIND == KERNEL_SINGLE_PASS_TILED;

/* Whether all that the kernel runs is decoded at once, and needs no proxy. */
template <kernel_kind KIND> constexpr bool HAS_ONE_WINDOW = IS_SINGLE_PASS<KIND> || KIND == KERNEL_MULTI_PASS;

/* See loop_set. A traced entry point stands in for several others. */
template <kernel_kind KIND, bool TRACED>
using loops_of = loop_set<TRACED || KIND == KERNEL_SINGLE_PASS_TILED || KIND == KERNEL_GENERAL,
                          KIND == KERNEL_MULTI_PASS || KIND == KERNEL_GENERAL>;

enum stop_reason { PASS_ENDED, NEEDS_DECODING, GAVE_UP };

/* The opcodes that run_window sees to itself. */
constexpr uint32_t BLOCK_OPCODES =
    1 << OPCODE_END | 1 << OPCODE_CREDIT | 1 << OPCODE_MOVE | 1 << OPCODE_POST | 1 << OPCODE_WAIT | 1 << OPCODE_SKIP;

/* A kernel without a proxy needs run_in_one_thread only if some other opcode needs none either. */
#define IS_OTHER_WITHOUT_PROXY(name, mnemonic, operands, traits, meaning)                                              \
  || !(BLOCK_OPCODES >> OPCODE_##name & 1 || (traits)&TRAIT_NEEDS_PROXY)
constexpr bool HAS_OTHER_OPCODES_WITHOUT_PROXY = false OPCODE_TABLE(IS_OTHER_WITHOUT_PROXY);
#undef IS_OTHER_WITHOUT_PROXY

/* A move is among BLOCK_OPCODES, so it never comes to that switch. */
PROTOCOL_WAIT bool execute_move(const resolved_instruction *, spin_wait *) { return false; }

static __device__ __noinline__ bool run_in_one_thread(uint32_t word, uint64_t pass) {
  const decoded_instruction decoded = instructions[word];
  const resolved_instruction op = {.work = &state.work,
                                   .item = &present_item(),
                                   .pass = pass,
                                   .opcode = decoded.opcode,
                                   .flags = decoded.flags,
                                   .operands = ends + word + decoded.first,
                                   .operand_count = decoded.operands,
                                   .bytes = decoded.bytes,
                                   .rows = extras[word].rows,
                                   .requests = &requests};
  block_wait wait;
  return execute_instruction(&op, BLOCK_OPCODES, &wait);
}

/* The first barrier makes the time that of the block's last thread. */
static __device__ __noinline__ void trace_step(uint32_t word, uint64_t pass, uint64_t start) {
  __syncthreads();
  if (threadIdx.x == 0) {
    trace_record record = step_record(&present_item(), pass, instructions[word].opcode, extras[word].step);
    record.start = start;
    record.end = time_ns();
    record.bytes = instructions[word].bytes;

    if (!trace_extend(&tracing.held_step, &record)) {
      write_held_record();
      tracing.held_step = record;
    }
  }
  __syncthreads();
}

/* Returns false in a thread that has given up. */
template <kernel_kind KIND, bool TRACED> DEVICE bool run_move(const move &described, uint32_t route, bool ordinary) {
  if (KIND == KERNEL_INDEXED && move_listed_rows(described)) return true;
  return cuda_move<KERNEL_THREADS, block_wait, loops_of<KIND, TRACED>>(described, route, ordinary);
}

/* A barrier has followed the block's last move, so one thread's release covers the writes of all. */
DEVICE void run_signal(const decoded_instruction &op, const move_operand *operands, uint32_t flag) {
  if (threadIdx.x < op.operands) post_flag_as_encoded(operands[threadIdx.x].at, flag, op.flags);
}

/* The flags go to the threads from the last one down, so that waiting begins while the first warp is still in the fence
 * of a signal. The barrier passes each thread's acquire on to all. */
DEVICE bool run_wait(const decoded_instruction &op, const move_operand *operands, uint32_t flag) {
  const uint32_t index = blockDim.x - 1 - threadIdx.x;
  block_wait wait;
  return all_succeed(index >= op.operands || await_flag(operands[index].at, flag, &operands[index].peer, &wait));
}

/* Runs from `where.word` to the end of the window, the pass or a row. The caller has awaited the credits.
 *
 * The opcodes are tested in the order of their frequency. Only the traced indexed kernel can trace steps. */
template <kernel_kind KIND, bool TRACED>
DEVICE stop_reason run_window(const work_item &item, uint64_t pass, code_position &where) {
  constexpr bool HAS_OTHER_OPCODES = !HAS_ONE_WINDOW<KIND> || HAS_OTHER_OPCODES_WITHOUT_PROXY;
  const uint32_t flag = pass_flag(item.own.signature, pass);
  const uint32_t type = item.type;
  const uint32_t reduction = item.reduction;
  if (TRACED) trace_entered(item.program, pass);

  bool barrier_is_owed = false;
  while (where.word < WINDOW_WORDS) {
    const decoded_instruction op = instructions[where.word];
    const instruction_extras extra = extras[where.word];
    const move_operand *operands = ends + where.word + op.first;
    const bool ordinary = extra.irregular != where.stamp;

    /* A run of moves in which each thread keeps its bytes needs a barrier only at its end. A wait brings its own. */
    const bool defers_barrier = op.opcode == OPCODE_MOVE && op.flags & MOVE_ONE_CHUNK && ordinary &&
                                keeps_bytes_of_thread<loops_of<KIND, TRACED>>(op.route);
    if (op.opcode == OPCODE_END) return PASS_ENDED;
    if (__builtin_expect(barrier_is_owed, 0) && !defers_barrier && op.opcode != OPCODE_WAIT) __syncthreads();
    barrier_is_owed = defers_barrier;

    if (threadIdx.x == 0) position.step = extra.step;
    const bool is_traced_step = TRACED && KIND == KERNEL_INDEXED && tracing.of_steps && op.opcode != OPCODE_CREDIT;
    const uint64_t start = is_traced_step ? time_ns() : 0;

    if (op.opcode == OPCODE_MOVE) {
      const move described = {.ends = operands,
                              .sources = op.sources,
                              .destinations = uint32_t(op.operands - op.sources),
                              .bytes = op.bytes,
                              .type = type,
                              .reduction = reduction,
                              .epilogue = extra.epilogue,
                              .flag = flag};
      const uint32_t next = where.word + op.first + op.operands;
      const bool ends_launch = IS_SINGLE_PASS<KIND> && instructions[next].opcode == OPCODE_END;
      const bool is_in_switch = KIND == KERNEL_INDEXED && op.flags & MOVE_IN_SWITCH;
      const bool moved =
          is_in_switch ? run_switch_move(where.word, flag) : run_move<KIND, TRACED>(described, op.route, ordinary);
      if (TRACED) trace_moved();
      if (ends_launch) return PASS_ENDED;
      if (!defers_barrier && !all_succeed(moved)) return GAVE_UP;

      if (!HAS_ONE_WINDOW<KIND> && where.row + 1 < extra.rows) {
        if (is_traced_step) trace_step(where.word, pass, start);
        where.row++;
        return NEEDS_DECODING;
      }
      where.row = 0;
    } else if (op.opcode == OPCODE_POST) {
      run_signal(op, operands, flag);
    } else if (op.opcode == OPCODE_WAIT) {
      if (!run_wait(op, operands, flag)) return GAVE_UP;
    } else if (op.opcode == OPCODE_SKIP) {
      break;
    } else if (HAS_OTHER_OPCODES && op.opcode != OPCODE_CREDIT) {
      if (!all_succeed(threadIdx.x != 0 || run_in_one_thread(where.word, pass))) return GAVE_UP;
    }

    if (is_traced_step) trace_step(where.word, pass, start);
    where.word += op.first + op.operands;
  }

  where.window += WINDOW_WORDS;
  where.word = 0;
  __syncthreads();
  return NEEDS_DECODING;
}
