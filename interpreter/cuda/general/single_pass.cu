/* The kernel for a launch that is one pass of one item, decoded once, with no proxy. Such a call mostly waits for the
 * kernel's own instructions to be fetched, so the gain is in having few jumps over code that it does not need. */
#include "interpreter/cuda/entry_point.cuh"
#include "interpreter/cuda/general/instructions.cuh"
#include "interpreter/cuda/general/starting.cuh"

/* For the last warp, while the first still decodes. Before the first barrier it cannot report a failure, so it waits
 * only briefly, and leaves anything unusual to await_start. */
DEVICE bool entries_agree_soon(const launch &given, uint64_t pass) {
#pragma unroll 1
  for (uint32_t rank = index_in_warp(); rank < given.ranks; rank += WARP_THREADS) {
    entry_record entry;
    short_wait wait;
    if (!await_entry(lone_entry_place(given.arena, rank, pass), rank, &entry, &wait)) return false;
    if (take_entry(&given.items[0], &entry, &peers[rank]) != ENTRY_AGREES) return false;
  }
  return true;
}

/* A simple item has a copy of the decoder to itself, which works in 32 bits. */
DEVICE decoded_word start_single_pass(const launch &given, cursor &at, bool &is_ready) {
  if (__builtin_expect(!given.items[0].is_simple, 0)) {
    find_lane(given.items[0], blockIdx.x, at);
    return start_from_parameter(given, given.items[0], at, is_ready);
  }

  work_item item = given.items[0];
  assume_simple(&item);
  at.where.lane = blockIdx.x;
  return start_from_parameter(given, item, at, is_ready);
}

template <kernel_kind KIND, bool TRACED> DEVICE void run_single_pass(const launch &given) {
  const work_item &item = given.items[0];
  const bool uses_peer_buffers = awaits_entries(&item);
  cursor at = {};
  bool is_ready;
  if (!given.arena) return; /* the loader's empty launch */
  await_earlier_kernel();

  const decoded_word word = start_single_pass(given, at, is_ready);
  if (uses_peer_buffers && in_last_warp())
    is_ready = !__any_sync(ALL_LANES, !is_ready) && entries_agree_soon(given, at.pass.number);
  if (__builtin_expect(!all_succeed(is_ready), 0) &&
      !await_start(at.pass.number, word.operand.space == SPACE_CREDIT, word.operand.rank))
    return;

  skip_credits(at);
  if (uses_peer_buffers) {
    bind_buffers(item, word, at.where.stamp);
    __syncthreads();
  }

  if (in_last_warp()) commit_block_passes(pass_after_call(at.pass.number, item.own.signature));
  run_window<KIND, TRACED>(item, at.pass.number, at.where);
}

ENTRY_POINT(weft_single_pass, KERNEL_THREADS, launch, given) { run_single_pass<KERNEL_SINGLE_PASS, false>(given); }

ENTRY_POINT(weft_single_pass_tiled, KERNEL_THREADS, launch, given) {
  run_single_pass<KERNEL_SINGLE_PASS_TILED, false>(given);
}

TRACED_ENTRY_POINT(weft_single_pass_traced, KERNEL_THREADS, launch, given) {
  begin_trace(given);
  run_single_pass<KERNEL_SINGLE_PASS_TILED, true>(given);
  end_trace();
}
