/* What only the extended kernel does: tracing, and rows that go by index. See trace.h and rows.h. */
#pragma once

#include "interpreter/cuda/general/p2p.cuh"
#include "interpreter/protocol/rows.h"
#include "kernels/cuda/rows.cuh"

/* Only thread 0 uses it. */
struct block_trace {
  trace_record held;
  uint64_t written, taken;
};

static __shared__ block_trace tracing;

/* The release pairs with the acquire of the thread that empties the ring. */
DEVICE void publish_trace() { store_release(&state.own.trace[blockIdx.x].written, tracing.written); }

/* The acquire pairs with the reader's release of `taken`. The other words publish no data, so they are relaxed. */
DEVICE bool await_trace_room(trace_ring *ring) {
  const uint64_t since = time_ns();
  for (;;) {
    tracing.taken = load_acquire(&ring->taken);
    if (tracing.written - tracing.taken < TRACE_RECORDS) return true;
    if (load_relaxed(&ring->overflowed)) return false;
    if (load_relaxed(&state.own.report->abort) || minus_or_zero(time_ns(), since) >= state.own.timeout_ns) break;
  }
  store_relaxed(&ring->overflowed, 1);
  return false;
}

DEVICE void write_held_record() {
  trace_ring *ring = &state.own.trace[blockIdx.x];
  if (!tracing.held.start) return;
  if (tracing.written - tracing.taken >= TRACE_RECORDS && !await_trace_room(ring)) return;
  ring->records[tracing.written++ % TRACE_RECORDS] = tracing.held;
  if (tracing.written % (TRACE_RECORDS / 4) == 0) publish_trace();
}

/* The block meets, so that the time is that of its last thread. */
static __device__ __noinline__ void trace_instruction(uint32_t word, uint64_t pass, uint64_t start) {
  __syncthreads();
  const work_item &item = present_item();
  const trace_record next = {start,
                             time_ns(),
                             instructions[word].bytes,
                             item.program,
                             extras[word].step,
                             (uint32_t)pass,
                             (uint16_t)item.partner,
                             instructions[word].opcode,
                             item.rank == SENDING_RANK,
                             SPAN_STEP};
  if (threadIdx.x == 0 && !trace_extend(&tracing.held, &next)) write_held_record(), tracing.held = next;
  __syncthreads();
}

/* Returns whether the move is one of rows, and has been done. */
DEVICE bool move_listed_rows(const move &m) {
  if (present_item().partner == NONE) return false;
  const p2p_op &t = all_p2p_ops()[queues()[state.turn].p2p_op];
  if (t.list != NONE) cuda_move_rows(rows_of_p2p_op(&state.own.rows, &t, m.ends, m.bytes));
  return t.list != NONE;
}

DEVICE void begin_indexed(const launch &own) {
  if (threadIdx.x == 0) {
    state.own.rows = own.rows;
    state.own.trace = own.trace;
    tracing.held.start = 0;
    if (own.trace) tracing.written = load_relaxed(&own.trace[blockIdx.x].written);
    if (own.trace) tracing.taken = load_acquire(&own.trace[blockIdx.x].taken);
  }
  for (uint64_t start = (uint64_t)blockIdx.x * ROW_PIECE_BYTES; start < own.rows.bytes;
       start += (uint64_t)gridDim.x * ROW_PIECE_BYTES)
    cuda_move_rows(piece_of_rows(own.rows, start));
  __syncthreads();
}

DEVICE void end_indexed() {
  if (threadIdx.x == 0 && state.own.trace) write_held_record(), publish_trace();
}
