/* The stages of an exchange with experts on the GPU. See kernels/experts.h.
 *
 * A stage is a list of tasks, which the warps of all blocks take in turn. No task waits for another: a choice finds its
 * place by counting those before it, which also fixes the order of the rows. All threads of a warp do the bookkeeping
 * alike, and share the columns of a row. */
#pragma once

#include "kernels/cuda/float_rows.cuh"
#include "kernels/experts.h"

/* Neighbouring tasks go to different blocks, so that a few of them still spread over the multiprocessors. */
DEVICE uint32_t first_task() { return threadIdx.x / WARP_THREADS * gridDim.x + blockIdx.x; }
DEVICE uint32_t warps_of_grid() { return blockDim.x / WARP_THREADS * gridDim.x; }

/* A thread has several loads under way, to hide their latency. */
template <class Unit> DEVICE void copy_units(Unit *to, const Unit *from, uint32_t count) {
  constexpr uint32_t DEPTH = 7;
#pragma unroll 1
  for (uint32_t first = index_in_warp(); first < count; first += DEPTH * WARP_THREADS) {
    Unit units[DEPTH];
#pragma unroll
    for (uint32_t i = 0; i < DEPTH; i++) units[i] = from[min_u32(first + i * WARP_THREADS, count - 1)];
#pragma unroll
    for (uint32_t i = 0; i < DEPTH; i++)
      if (first + i * WARP_THREADS < count) to[first + i * WARP_THREADS] = units[i];
  }
}

static __device__ __noinline__ void copy_row(char *to, const char *from, uint32_t bytes) {
  const uintptr_t bits = (uintptr_t)to | (uintptr_t)from | bytes;
  if (bits % sizeof(uint4) == 0) return copy_units((uint4 *)to, (const uint4 *)from, bytes / sizeof(uint4));
  if (bits % sizeof(uint32_t) == 0) return copy_units((uint32_t *)to, (const uint32_t *)from, bytes / sizeof(uint32_t));
  copy_units(to, from, bytes);
}

/* ---- Packing tokens. */

/* Counts among the choices before `end`. A thread takes whole tokens. */
DEVICE choice_counts count_choices(const expert_operands &op, uint32_t expert, uint32_t end) {
  const uint32_t rank = expert / local_experts(&op);
  choice_counts own = {};
#pragma unroll 1
  for (uint32_t first = index_in_warp() * op.top_k; first < end; first += WARP_THREADS * op.top_k) {
    const uint32_t before_token = own.to_rank;
    for (uint32_t choice = first; choice < min_u32(first + op.top_k, end); choice++) {
      const uint32_t chosen = expert_of(&op, choice);
      own.to_expert += chosen == expert;
      own.to_rank += is_expert_of_rank(&op, chosen, rank);
    }
    own.messages += own.to_rank != before_token;
  }

  return {.to_expert = combine_in_warp(own.to_expert, WARP_THREADS, sum_of()),
          .to_rank = combine_in_warp(own.to_rank, WARP_THREADS, sum_of()),
          .messages = combine_in_warp(own.messages, WARP_THREADS, sum_of())};
}

/* Half a warp takes a group of columns. */
template <class Element> DEVICE void quantise_row(const expert_operands &op, char *message, const Element *row) {
  float *scales = (float *)(message + scales_offset(&op));
#pragma unroll 2
  for (uint32_t first = 0; first < op.hidden; first += WARP_THREADS * SPAN_COLUMNS) {
    const uint32_t column = first + index_in_warp() * SPAN_COLUMNS;
    float_span values = load_span(row, column, op.hidden);
    const float largest = combine_in_warp(largest_magnitude(0, values), SCALE_COLUMNS / SPAN_COLUMNS, greater_of());
    const fp8_scaling scaling = scaling_of_group(&op, largest);

#pragma unroll
    for (float &value : values.at) value *= scaling.factor;
    store_span((__nv_fp8_e4m3 *)message, column, op.hidden, values);
    if (column % SCALE_COLUMNS == 0 && column < op.hidden) scales[column / SCALE_COLUMNS] = scaling.scale;
  }
}

DEVICE void pack_choice(const expert_operands &op, uint32_t choice) {
  const uint32_t token = choice / op.top_k;
  const uint32_t expert = token < sent_tokens(&op) ? expert_of(&op, choice) : NONE;
  if (expert == NONE) {
    returning_rows(&op)[choice] = NONE;
    return;
  }

  char *message = address_choice(&op, choice, count_choices(op, expert, choice));
  if (!message) return;

  const char *row = op.tokens + token * token_bytes(&op);
  if (!op.as_fp8) return copy_row(message, row, (uint32_t)token_bytes(&op));
  dispatch_row_type(op.type, [&](auto zero) { quantise_row(op, message, (const decltype(zero) *)row); });
}

DEVICE void tally_expert(const expert_operands &op, uint32_t expert) {
  const choice_counts all = count_choices(op, expert, sent_tokens(&op) * op.top_k);
  choices_by_expert(&op, op.rank)[expert] = all.to_expert;
  if (expert % local_experts(&op)) return;

  choices_by_rank(&op, op.rank)[expert / local_experts(&op)] = all.to_rank;
  messages_by_rank(&op, op.rank)[expert / local_experts(&op)] = all.messages;
}

DEVICE void check_choices(const expert_operands &op) {
  uint32_t first_bad = NONE;
  for (uint32_t choice = index_in_warp(); choice < sent_tokens(&op) * op.top_k; choice += WARP_THREADS)
    if (is_bad_choice(&op, choice)) first_bad = min_u32(first_bad, choice);
  tally_own_fault(&op, combine_in_warp(first_bad, WARP_THREADS, min_u32));
}

/* The tasks are the choices, then the experts, and then one that looks for a fault. */
static __device__ __noinline__ void cuda_pack_tokens(const expert_operands op) {
  const uint32_t choices = max_choices(&op);
#pragma unroll 1
  for (uint32_t task = first_task(); task <= choices + op.experts; task += warps_of_grid()) {
    if (task < choices)
      pack_choice(op, task);
    else if (task < choices + op.experts)
      tally_expert(op, task - choices);
    else
      check_choices(op);
  }
}

/* ---- Once the tallies have been gathered. */

/* The bytes of the fullest segment. All threads of a block call it. */
static __device__ __noinline__ uint64_t cuda_fullest_segment(const expert_operands op, bool is_dispatch) {
  uint64_t fullest = 0;
  for (uint32_t pair = threadIdx.x; pair < (uint32_t)op.ranks * op.ranks; pair += blockDim.x)
    fullest = max_u64(fullest, bytes_of_pair(&op, is_dispatch, pair));
  return combine_in_block(fullest, greater_of());
}

DEVICE void unpack_message(const expert_operands &op, uint32_t source, const char *message) {
#pragma unroll 1
  for (uint32_t position = 0; position < op.top_k; position++) {
    const uint32_t row = receive_choice(&op, source, message, position);
    if (row == NONE) continue;

    copy_row(op.rows + row * dispatched_bytes(&op), message, (uint32_t)dispatched_bytes(&op));
    for (uint32_t group = index_in_warp(); op.as_fp8 && group < scale_groups(&op); group += WARP_THREADS)
      receive_scale(&op, message, row, group);
  }
}

/* After a fault or a failure, no expert gets a row. */
static __device__ __noinline__ void cuda_unpack_tokens(const expert_operands op, bool is_good) {
  for (uint32_t local = threadIdx.x; blockIdx.x == 0 && local < local_experts(&op); local += blockDim.x)
    op.counts[local] = is_good ? count_of_local_expert(&op, local) : 0;
  if (!is_good) return;

#pragma unroll 1
  for (uint32_t task = first_task(); task < rows_of_expert(&op); task += warps_of_grid()) {
    const uint32_t source = task % op.ranks, index = task / op.ranks;
    if (index < messages_by_rank(&op, source)[op.rank]) unpack_message(op, source, message_at(&op, source, index));
  }
}

/* ---- Combining. */

/* The tasks are the rows that return, counted through all sources. */
static __device__ __noinline__ void cuda_pack_results(const expert_operands op) {
  uint32_t index = first_task();
#pragma unroll 1
  for (uint32_t source = 0; source < op.ranks; source++) {
    const uint32_t count = results_for(&op, source);
    for (; index < count; index += warps_of_grid()) {
      const uint32_t result = source * max_results(&op) + index;
      copy_row(result_at(&op, result), row_to_return(&op, result), (uint32_t)token_bytes(&op));
    }
    index -= count;
  }
}

template <class Element> DEVICE void sum_span(const expert_operands &op, uint32_t token, uint32_t column) {
  constexpr uint32_t DEPTH = 4;
  const uint32_t end = (token + 1) * op.top_k;
  float_span sums = {};

#pragma unroll 1
  for (uint32_t first = token * op.top_k; first < end; first += DEPTH) {
    /* A choice that has no row adds zero times zero. */
    float_span terms[DEPTH];
    float weights[DEPTH];
#pragma unroll
    for (uint32_t k = 0; k < DEPTH; k++) {
      const Element *row = first + k < end ? (const Element *)returned_row(&op, first + k) : nullptr;
      terms[k] = row ? load_span(row, column, op.hidden) : float_span{};
      weights[k] = row ? op.weights[first + k] : 0.0F;
    }

#pragma unroll
    for (uint32_t k = 0; k < DEPTH; k++)
#pragma unroll
      for (uint32_t i = 0; i < SPAN_COLUMNS; i++) sums.at[i] += weights[k] * terms[k].at[i];
  }
  store_span((Element *)op.tokens + (uint64_t)token * op.hidden, column, op.hidden, sums);
}

/* A task is as much of a token as has a span for each thread. */
static __device__ __noinline__ void cuda_sum_results(const expert_operands op) {
  const uint32_t tasks_of_token = (uint32_t)divide_up(op.hidden, WARP_THREADS * SPAN_COLUMNS);
  dispatch_row_type(op.type, [&](auto zero) {
#pragma unroll 1
    for (uint32_t task = first_task(); task < op.token_count * tasks_of_token; task += warps_of_grid()) {
      const uint32_t column = (task % tasks_of_token * WARP_THREADS + index_in_warp()) * SPAN_COLUMNS;
      if (column < op.hidden) sum_span<decltype(zero)>(op, task / tasks_of_token, column);
    }
  });
}
