/* The kernel for puts, signals and waits. See one_sided/layout.h. It runs no bytecode, and is a module of its own,
 * which is loaded with the first window. A block's first thread takes the steps, and all its threads copy. */
#include "interpreter/cuda/entry_point.cuh"
#include "interpreter/cuda/primitives.cuh"
#include "interpreter/one_sided/steps.h"
#include "kernels/cuda/any_move.cuh"

DEVICE wait_site one_sided_site(const one_sided_launch &work, uint32_t step) {
  return {.arena = work.arena,
          .arenas = work.arenas,
          .report = work.report,
          .timeout_ns = work.timeout_ns,
          .rank = work.rank,
          .ranks = work.ranks,
          .program = NONE,
          .step = step};
}

static __device__ __noinline__ uint64_t check_one_sided_wait(const one_sided_launch *work, uint32_t step, uint32_t peer,
                                                             uint64_t since) {
  return check_wait_since(one_sided_site(*work, step), since, peer);
}

struct one_sided_checker {
  static constexpr bool IS_MARKED_RARE = true;
  const one_sided_launch *work;
  uint32_t step;

  __device__ __forceinline__ uint64_t check(uint64_t since, uint32_t peer) const {
    return check_one_sided_wait(work, step, peer, since);
  }
};

using one_sided_wait = checked_wait<one_sided_checker>;

PROTOCOL_WAIT void name_wait(spin_wait *wait, uint32_t step, uint32_t) { wait->checker.step = step; }

/* There are no packets, so the copy never waits. */
static __device__ __noinline__ void copy_by_block(char *to, const char *from, uint64_t bytes) {
  const move_operand ends[] = {{.at = (char *)from, .valid = bytes}, {.at = to, .valid = bytes}};
  const move copy = {.ends = ends, .sources = 1, .destinations = 1, .bytes = round_up(bytes, VECTOR_BYTES)};
  copy_anything<one_sided_wait>(copy, false);
}

/* Each put begins at another block, so that short ones spread out too. */
DEVICE void copy_share_of_put(const one_sided_op &op, uint32_t index) {
  const uint64_t share = round_up(divide_up(op.count, gridDim.x), MIN_PUT_SHARE_BYTES);
  const uint64_t start = (blockIdx.x + index) % gridDim.x * share;
  if (start < op.count)
    copy_by_block(shifted(nullptr, op.to + start), op.from + start, min_u64(share, op.count - start));
}

/* For the block's first thread, after a barrier. The fences of the count pass all blocks' copies on to the last. */
DEVICE bool is_last_to_copy(const one_sided_launch &work) {
  return gridDim.x == 1 || count_arrival((uint32_t *)(work.arena + work.signals_start), gridDim.x);
}

/* Only the first thread has `posted` right, and it says where the others copy to. */
DEVICE bool relay_put(const one_sided_launch &work, const one_sided_op &op, uint64_t &posted, one_sided_wait &wait) {
  static __shared__ char *slot_data;
  uint64_t start = 0;
#pragma unroll 1
  do {
    const piece_header header = piece_at(&work, &op, start);
    if (threadIdx.x == 0) slot_data = (char *)(outbox_slot(work.outbox, work.piece_bytes, posted) + 1);
    if (!all_succeed(threadIdx.x != 0 || await_outbox_slot(&work, posted, &wait))) return false;

    if (header.bytes) copy_by_block(slot_data, op.from + start, header.bytes);
    __syncthreads();
    if (threadIdx.x == 0) post_piece(&work, posted, header);
    posted++;
    start += header.bytes;
  } while (start < op.count);
  return true;
}

DEVICE bool finish_op(const one_sided_launch &work, const one_sided_op &op, uint64_t &posted, one_sided_wait &wait) {
  if (op.way == ONE_SIDED_RELAYED) return relay_put(work, op, posted, wait);
  if (op.way == ONE_SIDED_WAIT) return all_succeed(threadIdx.x != 0 || take_signals(&work, &op, &wait));
  return all_succeed(threadIdx.x != 0 || give_signal(&work, &op, posted, &wait));
}

/* For the block's first thread. After a failure, a peer may have freed its window. */
DEVICE bool has_no_failure(const one_sided_launch &work) {
  if (!load_failure_word(control_of(work.arena))) return true;
  const wait_site site = one_sided_site(work, STEP_AWAITS_DELIVERY);
  return report_failure(&site, FAILURE_NONE, NONE);
}

ENTRY_POINT(weft_one_sided, MAX_ONE_SIDED_THREADS, one_sided_launch, work) {
  if (!work.op_count) return;
  await_earlier_kernel();
  if (!all_succeed(threadIdx.x != 0 || has_no_failure(work))) return;

#pragma unroll 1
  for (uint32_t index = 0; index < work.op_count; index++)
    if (work.ops[index].way == ONE_SIDED_DIRECT) copy_share_of_put(work.ops[index], index);
  __syncthreads();
  if (!all_succeed(threadIdx.x != 0 || is_last_to_copy(work))) return;

  one_sided_wait wait = {.checker = {.work = &work}};
  uint64_t posted = threadIdx.x == 0 ? load_posted(&work) : 0;
#pragma unroll 1
  for (uint32_t index = 0; index < work.op_count; index++)
    if (!finish_op(work, work.ops[index], posted, wait)) return;
  if (threadIdx.x == 0) await_delivery(&work, posted, &wait);
}
