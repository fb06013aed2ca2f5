/* The CUDA interpreter. A block runs its lane of each work item, pass by pass and window by window, and then its share
 * of the transfers. */
#pragma once

#include "interpreter/cuda/general/instructions.cuh"
#include "interpreter/cuda/general/starting.cuh"

static __device__ __noinline__ void load_item(uint32_t index, uint64_t pass) {
  __syncthreads();
  if (threadIdx.x < 32) {
    copy_by_warp<sizeof(work_item)>(&present_item(), state.own.work_list + index);
    state.declined = false;
    position.item_pass = pass;
    if (blockIdx.x == 0) announce_item(state.own, state.own.work_list[index], pass);
  }
  __syncthreads();
}

DEVICE bool begin_turn(cursor &c) {
  if (!take_turn()) return false;
  const p2p_queue &q = queues()[state.turn];
  c.pass = {q.pass, q.start, 0};
  c.where.lane = 0;
  c.cleared = true;
  return true;
}

/* Moves on from a pass that has ended. Returns false at the end of the launch. */
DEVICE bool advance(cursor &c) {
  const work_item &item = present_item();
  c.where.window = c.where.word = 0;
  c.cleared = false;
  if (c.index >= state.own.item_count) return end_turn() && begin_turn(c);
  if ((c.pass.start += item.slice_bytes) >= item.chunk_bytes) c.pass.start = 0, c.index += 1 + item.has_fallback;
  if (c.index >= state.own.item_count) {
    if (in_last_warp()) count_passes(c.pass.number + 1);
    return state.own.p2p_lists && (open_queues(), begin_turn(c));
  }
  finish_pass(c.pass.number++);
  c.enters = c.pass.start == 0;
  if (c.enters) load_item(c.index, c.pass.number), find_lane(item, c);
  return true;
}

/* A block without a lane still waits for its own rank's credit, so that it does not run two passes ahead of the count
 * of arrivals. */
DEVICE bool await_credits(const cursor &c, const decoded_word &word) {
  bool listed = word.operand.space == SPACE_CREDIT, idle = c.where.lane == NONE && threadIdx.x == 0;
  return c.cleared || c.where.row || !(listed || idle) ||
         await_credit(listed ? word.operand.rank : state.own.rank, c.pass.number);
}

DEVICE bool greet(const work_item &item, const cursor &c) {
  if (!c.enters || item.entry_mode == ENTRY_NONE || !in_last_warp()) return true;
  if (!c.cleared && blockIdx.x == 0 && !post_entries(c.pass.number)) return false;
  return item.entry_mode == ENTRY_STAGED || await_entries(item, c.pass.number);
}

/* For a launch whose lists are elsewhere, or that has only transfers. */
static __device__ __noinline__ bool start_slowly(const launch *given, uint64_t *pass) {
  const launch &own = given->shared_launch ? given->shared_launch[blockIdx.y] : *given;
  const work_item *items = own.work_list ? own.work_list : own.items;
  const uint64_t first = *pass = first_pass(own);
  const bool clear = launch_prologue(own, items, first);
  __syncthreads();
  state.own.work_list = items;
  if (!own.item_count) present_item().program = present_item().partner = NONE;
  return clear;
}

template <kernel_kind KIND> DEVICE void interpret(const launch &given) {
  cursor c = {};
  decoded_word word;
  bool decoded = given.item_count && !given.work_list, clear;
  await_earlier_kernel();
  if (__builtin_expect(decoded, 1)) {
    find_lane(given.items[0], c);
    word = start_quickly(given, given.items[0], c, clear);
    if (in_last_warp()) state.own.work_list = given.items;
  } else {
    __shared__ uint64_t found_pass;
    if (!given.shared_launch && !given.arena) return;
    clear = start_slowly(&given, &found_pass);
    c.pass.number = found_pass;
    c.where.stamp = (uint32_t)found_pass << 8;
    if (state.own.item_count) find_lane(present_item(), c);
  }
  c.cleared = all_succeed(clear);
  c.enters = state.own.item_count;
  if (__builtin_expect(!c.cleared, 0) && !all_succeed(threadIdx.x || check_failure())) return;
  if (__builtin_expect(!c.enters, 0) && (open_queues(), !begin_turn(c))) return;
  if (decoded) skip_credits(c);

  /* Where the passes are known, they are counted now, and the end of the last is the end of the launch. */
  const uint64_t last_pass = state.own.ends_with_passes ? c.pass.number + state.own.passes - 1 : 0;
  if (last_pass && in_last_warp()) count_passes(last_pass + 1);

  for (const work_item &item = present_item();; decoded = false) {
    const bool binds = item.entry_mode > ENTRY_STAGED;
    if (__builtin_expect(!decoded, 0)) {
      c.where.stamp++;
      if (threadIdx.x == 0) position.step = NONE;
      word = decode(item, c.pass, c.where, fetch_own_word(item, c.where),
                    [](uint32_t rank) { return peers[rank].halves; });
      if (binds && !c.enters) bind_buffers(item, word, c.where.stamp);
    }
    if (__builtin_expect(!decoded || !c.cleared || binds, 0) && !all_succeed(greet(item, c) && await_credits(c, word)))
      return;
    if (__builtin_expect(binds && c.enters, 0)) {
      c.enters = false;
      if (__builtin_expect(state.declined, 0)) {
        load_item(++c.index, c.pass.number);
        find_lane(item, c);
        c.where.word = 0;
        continue;
      }
      bind_buffers(item, word, c.where.stamp);
      __syncthreads();
    }
    c.enters = false;
    stop_reason reason = run_window<KIND>(item, c.pass.number, c.where);
    if (reason == GAVE_UP || (reason == PASS_ENDED && ((last_pass && c.pass.number == last_pass) || !advance(c))))
      return;
  }
}
