/* The packet_group kernel. See parameter.h. The warps of the grid take the tasks in turn, and in their order. */
#include "interpreter/cuda/entry_point.cuh"
#include "interpreter/cuda/general/interpreter.cuh"
#include "interpreter/cuda/packet/lane.cuh"
#include "interpreter/cuda/packet_group/parameter.h"

using decoded_call = sized_packet_parameter<MAX_PACKET_WORDS>;

template <class Math, int DEPTH>
DEVICE bool run_rounds(const decoded_call &call, const packet_task &task, const uint64_t &pass) {
  const uint32_t first_offset = task.first_offset + index_in_warp() * PACKET_DATA_BYTES;
  const uint32_t stride = task.stride_pieces * PIECE_BYTES;
  const packet_lane<DEPTH> lane = start_packet_lane<DEPTH>(call, task.lane, first_offset, stride);
  return run_packet_lane<Math>(call, lane, first_offset, stride, pass);
}

template <class Math> DEVICE bool run_task_by(const decoded_call &call, const packet_task &task, const uint64_t &pass) {
  return task.has_several_pieces ? run_rounds<Math, 2>(call, task, pass) : run_rounds<Math, 1>(call, task, pass);
}

/* Where the calling warp keeps the call of its present task. */
DEVICE uint4 *call_of_warp(const launch &work) {
  uint4 *calls = (uint4 *)(peers + viewed_ranks(work.ranks));
  return calls + threadIdx.x / WARP_THREADS * work.task_call_vectors;
}

/* Each word of a call leads to the next, so reading it in place would take many trips to memory. This takes one. */
DEVICE void fetch_call(const launch &work, const packet_task &task) {
  const uint4 *call = (const uint4 *)(decoded_part_of(&work) + task.call_start);
  __syncwarp();
#pragma unroll 2
  for (uint32_t index = index_in_warp(); index < task.call_vectors; index += WARP_THREADS)
    call_of_warp(work)[index] = call[index];
  __syncwarp();

  /* The lane runs to the end of the chunk, which for this warp is that of its task. */
  ((decoded_call *)call_of_warp(work))->header.chunk_bytes = task.end;
}

DEVICE bool run_task(const decoded_call &call, const packet_task &task, const uint64_t &pass) {
  switch (task.arithmetic) {
  case SUM_OF_F32: return run_task_by<scaled_sum<float>>(call, task, pass);
  case SUM_OF_F16: return run_task_by<scaled_sum<__half2>>(call, task, pass);
  case SUM_OF_BF16: return run_task_by<scaled_sum<__nv_bfloat162>>(call, task, pass);
  case SUM_IN_FLOATS: return run_task_by<sum_in_floats>(call, task, pass);
  default: return run_task_by<any_arithmetic>(call, task, pass);
  }
}

/* Each task is fetched while the one before it runs, and the first while the ranks agree. */
DEVICE packet_task fetch_task(const launch &work, uint32_t index) {
  return index < work.task_count ? ((const packet_task *)decoded_part_of(&work))[index] : packet_task{};
}

DEVICE void run_tasks(const launch &work, uint32_t index, packet_task task) {
  const uint64_t &pass = const_cast<const uint64_t &>(position.item_pass);
  if (in_last_warp()) commit_block_passes(pass + 1);

#pragma unroll 1
  while (index < work.task_count) {
    index += gridDim.x * (blockDim.x / WARP_THREADS);
    const packet_task next = fetch_task(work, index);
    const bool has_run = run_task(*(const decoded_call *)call_of_warp(work), task, pass);
    if (__any_sync(ALL_LANES, !has_run)) return;

    task = next;
    fetch_call(work, task);
  }
}

ENTRY_POINT(weft_packet_group, KERNEL_THREADS, launch, given) {
  if (!given.arena) return; /* the loader's empty launch */
  await_earlier_kernel();

  const uint32_t first_task = threadIdx.x / WARP_THREADS * gridDim.x + blockIdx.x;
  const packet_task task = fetch_task(given, first_task);
  if (!agree_on_group<false>(&given, [&] { fetch_call(given, task); })) return;

  if (__builtin_expect(state.is_fused, 1)) {
    run_tasks(given, first_task, task);
    return;
  }

  cursor at = {};
  if (begin_group(at)) run_windows<KERNEL_PACKET_GROUP, false>(at, {}, false);
}
