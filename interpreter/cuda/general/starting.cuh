/* How a block begins a launch of bytecode. */
#pragma once

#include "interpreter/cuda/general/passes.cuh"
#include "interpreter/cuda/general/requests.cuh"

struct cursor {
  pass_position pass;
  decoding where;
  uint32_t index; /* of the item; past the last one during transfers */
  bool enters;    /* the item has yet to greet */
  bool cleared;   /* the launch's start found all credits for this pass, and posted its entries */
};

static_assert(sizeof(work_item) <= 32 * sizeof(uint64_t) && offsetof(launch, work_list) <= 32 * sizeof(uint64_t),
              "a warp copies each at once");

template <size_t BYTES> DEVICE uint32_t own_index() { return min_u32(threadIdx.x % 32, BYTES / sizeof(uint64_t) - 1); }

template <size_t BYTES> DEVICE void copy_by_warp(void *to, const void *from) {
  ((uint64_t *)to)[own_index<BYTES>()] = ((const uint64_t *)from)[own_index<BYTES>()];
}

DEVICE uint64_t first_pass(const launch &own) { return load_relaxed(&control_of(own.arena)->next_pass[blockIdx.x]); }

static __device__ __noinline__ uint32_t replica_among(uint32_t lanes) { return blockIdx.x / lanes; }

DEVICE void find_lane(const work_item &item, cursor &c) {
  c.pass.replica = item.replicas == 1 ? blockIdx.x >= item.lanes
                   : item.lanes == 1  ? blockIdx.x
                                      : replica_among(item.lanes);
  c.where.lane = c.pass.replica < item.replicas ? blockIdx.x - c.pass.replica * item.lanes : NONE;
}

/* The last three warps do the launch's chores, in one trip to memory. Returns false where a wait or an alarm may stand
 * in the way. */
DEVICE bool launch_prologue(const launch &own, const work_item *items, uint64_t pass) {
  const control_block *control = control_of(own.arena);

  uint32_t from_last = blockDim.x / 32 - 1 - threadIdx.x / 32;
  bool clear = true;
  if (from_last == 0) {
    uint64_t failure_word = load_relaxed(&control->failure_word);
    const bool exchanges_entries = blockIdx.x == 0 && own.item_count && items->entry_mode != ENTRY_NONE;
#pragma unroll 1
    for (uint32_t rank = threadIdx.x % 32; rank < own.ranks; rank += 32) {
      char *arena = arena_of(own, rank);
      const bool credit = has_credit(control, rank, pass);
      if (__builtin_expect(exchanges_entries, 0) && credit)
        post_entry(&control_of(arena)->peers[own.rank], entry_for(items, rank), pass);
      peers[rank].halves = arena + CONTROL_BYTES;
      clear &= credit;
    }
    clear &= !failure_word;
  } else if (from_last == 1) {
    copy_by_warp<offsetof(launch, work_list)>(&state.own, &own);
    copy_by_warp<sizeof(work_item)>(&present_item(), items);

    state.declined = false;
    position.step = NONE;
    position.item_pass = pass;
  } else if (from_last == 2 && blockIdx.x == 0) {
    if (own.item_count) open_first_item(own, *items, pass);
    if (__builtin_expect(own.fifo != nullptr, 0) && threadIdx.x % 32 == 0) publish_launch(own, pass);
  }
  return clear;
}

/* The usual start has one trip to memory and one meeting: the first window is decoded straight from the parameter.
 * `item` is the launch's first, whose lane has been found. `clear` is as launch_prologue gives it. */
DEVICE decoded_word start_quickly(const launch &given, const work_item &item, cursor &c, bool &clear) {
  c.pass.number = first_pass(given);
  prefetch(given.arenas);
  const code_word first = fetch_own_word(item, c.where);
  clear = launch_prologue(given, given.items, c.pass.number);
  c.where.stamp = (uint32_t)c.pass.number << 8;
  return decode(item, c.pass, c.where, first, [&](uint32_t rank) { return arena_of(given, rank) + CONTROL_BYTES; });
}

DEVICE void skip_credits(cursor &c) {
  if (instructions[0].opcode == OPCODE_CREDIT) c.where.word = 1 + instructions[0].operands;
}
