/* The CUDA interpreter. A block runs its lane of each work item, pass by pass and window by window, and then its share
 * of the transfers. */
#include "interpreter/cuda/express.cuh"
#include "interpreter/cuda/flat.cuh"
#include "interpreter/cuda/instructions.cuh"
#include "interpreter/cuda/passes.cuh"
#include "interpreter/cuda/sweep.cuh"
#include "interpreter/cuda/transfers.cuh"

struct cursor {
  pass_position pass;
  decoding where;
  uint32_t index; /* of the item; past the last one during transfers */
  bool enters;    /* the item has yet to greet */
  bool cleared;   /* the launch's start found all credits for this pass, and posted its entries */
};

template <class Type> DEVICE void copy_by_warp(Type *to, const Type *from, uint32_t bytes = sizeof(Type)) {
#pragma unroll 1
  for (uint32_t word = threadIdx.x % 32; word < bytes / sizeof(uint64_t); word += 32)
    ((uint64_t *)to)[word] = ((const uint64_t *)from)[word];
}

DEVICE void find_lane(const work_item &item, cursor &c) {
  c.pass.replica = item.lanes == 1 ? blockIdx.x : blockIdx.x / item.lanes;
  c.where.lane = c.pass.replica < item.replicas ? blockIdx.x - c.pass.replica * item.lanes : NONE;
}

/* The last three warps do the launch's chores, in one trip to memory. Returns false where a wait or an alarm may stand
 * in the way. */
DEVICE bool do_chores(const launch &own, const work_item *items, cursor &c) {
  const control_block *control = control_of(own.arena);
  const uint64_t pass = c.pass.number = load_relaxed(&control->next_pass[blockIdx.x]);
  uint32_t from_last = blockDim.x / 32 - 1 - threadIdx.x / 32;
  bool clear = true;
  if (from_last == 0) {
    uint64_t alarm = load_relaxed(&control->alarm);
    const bool greets = blockIdx.x == 0 && own.item_count && items->greeting != GREETING_NONE;
#pragma unroll 1
    for (uint32_t rank = threadIdx.x % 32; rank < own.ranks; rank += 32) {
      char *arena = arena_of(own, rank);
      const entry_record entry = greets ? entry_for(items, rank) : entry_record{};
      const bool credit = has_credit(control, rank, pass);
      if (greets && credit) post_entry(&control_of(arena)->peers[own.rank], entry, pass);
      peers[rank].halves = arena + CONTROL_BYTES;
      clear &= credit;
    }
    clear &= !alarm;
  } else if (from_last == 1) {
    copy_by_warp(&state.own, &own, offsetof(launch, spilled));
    if (own.item_count) copy_by_warp(&present_item(), items);
    if (!own.item_count) present_item().program = present_item().partner = NONE;
    state.own.spilled = items;
    state.declined = false;
    position.step = NONE;
    position.item_pass = pass;
  } else if (from_last == 2 && blockIdx.x == 0) {
    if (own.item_count) open_pass(own, pass), announce_item(own, *items, pass);
    if (own.fifo && threadIdx.x % 32 == 0) brief_proxy(own, pass);
  }
  return clear;
}

static __device__ __noinline__ void load_item(uint32_t index, uint64_t pass) {
  __syncthreads();
  if (threadIdx.x < 32) {
    copy_by_warp(&present_item(), state.own.spilled + index);
    state.declined = false;
    position.item_pass = pass;
    if (blockIdx.x == 0) announce_item(state.own, state.own.spilled[index], pass);
  }
  __syncthreads();
}

DEVICE bool begin_turn(cursor &c) {
  if (!take_turn()) return false;
  const transfer_queue &q = queues()[state.turn];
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
    count_passes(c.pass.number + 1);
    return state.own.heads && (open_queues(), begin_turn(c));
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
  if (!c.enters || item.greeting == GREETING_NONE || !in_last_warp()) return true;
  if (!c.cleared && blockIdx.x == 0 && !post_entries(c.pass.number)) return false;
  return item.greeting == GREETING_STAGED || await_entries(item, c.pass.number);
}

extern "C" __global__ void __launch_bounds__(KERNEL_THREADS, 1) weft_interpret(const __grid_constant__ launch given) {
  if (__builtin_expect(given.is_flat, 1) && __builtin_expect(run_flat(given), 1)) return;
  cursor c = {};
  bool clear;
  if (given.item_count && !given.spilled) {
    find_lane(given.items[0], c);
    if (c.where.lane != NONE && threadIdx.x < given.items[0].lane_words) prefetch(own_word(given.items[0], c.where));
    prefetch(given.arenas);
    await_earlier_kernel();
    clear = do_chores(given, given.items, c);
  } else {
    await_earlier_kernel();
    if (!given.crowd && !given.arena) return;
    const launch &own = given.crowd ? given.crowd[blockIdx.y] : given;
    const work_item *items = own.spilled ? own.spilled : own.items;
    if (own.item_count) find_lane(*items, c);
    clear = do_chores(own, items, c);
  }
  c.cleared = all_succeed(clear);
  if (!c.cleared && !all_succeed(threadIdx.x || is_calm())) return;
  c.enters = state.own.item_count;
  c.where.stamp = (uint32_t)c.pass.number << 8;
  if (!c.enters && (open_queues(), !begin_turn(c))) return;

  for (const work_item &item = present_item();;) {
    c.where.stamp++;
    if (threadIdx.x == 0) position.step = NONE;
    const decoded_word word = decode(item, c.pass, c.where, fetch_own_word(item, c.where));
    const bool binds = item.greeting > GREETING_STAGED;
    if (binds && !c.enters) bind_buffers(item, word, c.where.stamp);
    if (!all_succeed(greet(item, c) && await_credits(c, word))) return;
    if (binds && c.enters) {
      c.enters = false;
      if (state.declined) {
        load_item(++c.index, c.pass.number);
        find_lane(item, c);
        continue;
      }
      bind_buffers(item, word, c.where.stamp);
      __syncthreads();
    }
    c.enters = false;
    stop_reason reason = run_window(item, c.pass.number, c.where);
    if (reason == GAVE_UP || (reason == PASS_ENDED && !advance(c))) return;
  }
}
