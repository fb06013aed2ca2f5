/* The direct kernel. See parameter.h. Each inlined sum and fan-in has a copy of the whole path, which runs straight
 * through. */
#include "interpreter/cuda/direct/tiles.cuh"
#include "interpreter/cuda/entry_point.cuh"

/* For one warp: moves the bytes past each move's last whole vector. Each 8 bytes of those go to a group of threads, one
 * for each source. The groups past the second find no bytes, but take part in the shuffles. */
static __device__ __noinline__ void move_tails(const direct_parameter *given) {
  constexpr uint32_t GROUPS = WARP_THREADS / MAX_DIRECT_SOURCES;
  const direct_call &call = given->call;
  const uint32_t source = threadIdx.x % MAX_DIRECT_SOURCES;
  const uint32_t into_tail = threadIdx.x / MAX_DIRECT_SOURCES % GROUPS * (uint32_t)sizeof(uint64_t);

  for (const direct_move *move = call.moves; move < call.moves + call.move_count; move++) {
    if (move->bytes % VECTOR_BYTES == 0) continue;
    const uint64_t offset = move->bytes / VECTOR_BYTES * VECTOR_BYTES + into_tail;
    const uint32_t present = (uint32_t)minus_or_zero(move->bytes, offset);
    const char *from = direct_addresses[move->first + min_u32(source, move->sources - 1)] + offset;
    const uint64_t own = load_bytes(from, 0, present);

    uint64_t sum = __shfl_sync(ALL_LANES, own, 0, MAX_DIRECT_SOURCES);
    for (uint32_t i = 1; i < move->sources; i++)
      sum = combine_any(given->item.type, REDUCE_SUM, sum, __shfl_sync(ALL_LANES, own, i, MAX_DIRECT_SOURCES));

    for (uint32_t i = move->sources + source; i < move->operands; i += MAX_DIRECT_SOURCES)
      store_bytes(direct_addresses[move->first + i] + offset, 0, present, sum);
  }
}

template <bool TRACED>
DEVICE void leave_direct(const direct_parameter &given, const direct_start &start, direct_exit leaving) {
  if (TRACED) trace_moved();
  post_direct_exit(given, start, leaving);
  await_direct_exit(given, start, leaving);
}

template <bool TRACED, class Math, int FAN_IN>
DEVICE bool run_direct_as(const direct_parameter &given, const direct_start &start) {
  const direct_call &call = given.call;
  const work_item &item = given.item;
  const first_tile first = find_first_tile(call);

  direct_exit leaving = {};
  if (!enter_direct<true>(given, start, leaving)) return false;
  if (TRACED) trace_entered(item.program, start.pass);

  move_tiles<Math, FAN_IN>(given, first);
  if (__builtin_expect(call.has_tails, 0) && blockIdx.x == item.replicas - 1 && in_last_warp()) move_tails(&given);
  leave_direct<TRACED>(given, start, leaving);
  return true;
}

template <bool TRACED, class Math>
DEVICE bool run_direct_sum(const direct_parameter &given, const direct_start &start) {
  if (given.call.fan_in == 2) return run_direct_as<TRACED, Math, 2>(given, start);
  if (given.call.fan_in == 4) return run_direct_as<TRACED, Math, 4>(given, start);
  return run_direct_as<TRACED, Math, 8>(given, start);
}

template <bool TRACED> DEVICE bool run_direct_inlined(const direct_parameter &given, const direct_start &start) {
  /* Copies add nothing, so any arithmetic serves them. */
  if (given.call.fan_in == 1) return run_direct_as<TRACED, plain_sum<float>, 1>(given, start);
  if (__builtin_expect(given.call.fan_in == NOT_INLINED, 0)) return false;
  return dispatch_inlined_type(
      given.item.type, [&](auto zero) { return run_direct_sum<TRACED, plain_sum<decltype(zero)>>(given, start); });
}

/* Moves the block's stretch of the moves, which are laid end to end. No operand is packets, so nothing waits. */
DEVICE void move_stretch(const direct_parameter &given) {
  const work_item &item = given.item;
  uint64_t begin = blockIdx.x * given.call.stretch_bytes;
  uint64_t end = begin + given.call.stretch_bytes;

#pragma unroll 1
  for (const direct_move *at = given.call.moves; at < given.call.moves + given.call.move_count && end > 0; at++) {
    const uint64_t bytes = round_up(at->bytes, VECTOR_BYTES);
    const move described = {.ends = ends + at->first,
                            .sources = at->sources,
                            .destinations = uint32_t(at->operands - at->sources),
                            .bytes = min_u64(bytes, end),
                            .type = item.type,
                            .reduction = item.reduction,
                            .epilogue = epilogue_of_move(item.epilogue, at->completes_sum)};
    if (begin < bytes) move_anything<KERNEL_THREADS, block_wait, true>(described, survey_of(described), begin);

    begin = minus_or_zero(begin, bytes);
    end = minus_or_zero(end, bytes);
  }
}

template <bool TRACED> DEVICE bool run_direct_any(const direct_parameter &given, const direct_start &start) {
  direct_exit leaving = {};
  if (!enter_direct<false>(given, start, leaving)) return false;
  if (TRACED) trace_entered(given.item.program, start.pass);

  move_stretch(given);
  leave_direct<TRACED>(given, start, leaving);
  return true;
}

/* Returns false where the interpreter must run after all. All blocks find that alike, unless some rank has failed. A
 * path that gives up has only posted the entries, and the next may post them again. */
template <bool TRACED> DEVICE bool run_direct(const direct_parameter &given) {
  const direct_start start = start_direct(given);
  if (__builtin_expect(run_direct_inlined<TRACED>(given, start), 1)) return true;
  return run_direct_any<TRACED>(given, start);
}

/* The interpreter seldom runs. It is out of line, so that what it spills is not spilled on the usual path too. */
template <bool TRACED> static __device__ __noinline__ void interpret_direct(const launch *work) {
  interpret<KERNEL_GENERAL, TRACED>(*work);
}

template <bool TRACED> DEVICE void run_direct_or_interpret(const direct_parameter &given) {
  if (!given.work.arena) return; /* the loader's empty launch */
  if (__builtin_expect(!run_direct<TRACED>(given), 0)) interpret_direct<TRACED>(&given.work);
}

ENTRY_POINT(weft_direct, KERNEL_THREADS, direct_parameter, given) { run_direct_or_interpret<false>(given); }

TRACED_ENTRY_POINT(weft_direct_traced, KERNEL_THREADS, direct_parameter, given) {
  begin_trace(given.work);
  run_direct_or_interpret<true>(given);
  end_trace();
}
