/* Tells the other ranks which pass and call this one has reached, and where its buffers are. See control.h.
 * All but finish_pass are for one warp. */
#pragma once

#include "interpreter/cuda/general/decoding.cuh"

DEVICE char *arena_of(const launch &own, uint32_t rank) {
  return (char *)__ldg((const unsigned long long *)own.arenas + rank);
}

/* The proxy counts as one more rank. */
DEVICE uint32_t audience(const launch &own) { return own.ranks + (own.fifo != nullptr); }

DEVICE rank_progress *progress_at(const launch &own, uint32_t rank) {
  return rank < own.ranks ? &control_of(arena_of(own, rank))->peers[own.rank].progress : &own.fifo->progress;
}

DEVICE void open_pass(const launch &own, uint64_t pass) {
  if (must_clear_on_opening(pass))
    clear_packets(own.arena + CONTROL_BYTES + (pass + 1) % 2 * own.half_bytes, own.packet_bytes);
#pragma unroll 1
  for (uint32_t rank = threadIdx.x % 32; rank < audience(own); rank += 32)
    store_relaxed(&progress_at(own, rank)->opened, pass);
}

/* The same as open_pass and announce_item, in one trip to memory. */
DEVICE void open_first_item(const launch &own, const work_item &item, uint64_t pass) {
  if (__builtin_expect(must_clear_on_opening(pass), 0)) open_pass(own, pass);
#pragma unroll 1
  for (uint32_t rank = threadIdx.x % 32; rank < audience(own); rank += 32)
    announce(progress_at(own, rank), item.own.signature, pass);
}

DEVICE void announce_item(const launch &own, const work_item &item, uint64_t pass) {
#pragma unroll 1
  for (uint32_t rank = threadIdx.x % 32; rank < audience(own); rank += 32)
    store_relaxed(&progress_at(own, rank)->calls[pass % CALL_HISTORY], call_stamp(item.own.signature, pass));
}

/* The caller has the credit of that arena. */
DEVICE void post_entry(peer_state *at_peer, const entry_record &entry, uint64_t pass) {
  char *at = at_peer->entries[pass % 2];
  const uint64_t words[ENTRY_PACKETS] = {(uint64_t)entry.input, (uint64_t)entry.output, entry.scalar, entry.signature};
#pragma unroll
  for (int i = 0; i < ENTRY_PACKETS; i++) store_packet(at + i * PACKET_BYTES, packet::of(words[i], (uint32_t)pass));
}

static __device__ __noinline__ bool post_entries(uint64_t pass) {
  for (uint32_t rank = threadIdx.x % 32; rank < state.own.ranks; rank += 32) {
    if (!await_credit(rank, pass)) return false;
    post_entry(&control_of(arena_of(state.own, rank))->peers[state.own.rank], entry_for(&present_item(), rank), pass);
  }
  return true;
}

/* Returns whether it has come. */
DEVICE bool load_entry(const peer_state *peer, uint64_t pass, entry_record &entry) {
  packet words[ENTRY_PACKETS];
  bool arrived = true;
#pragma unroll
  for (int i = 0; i < ENTRY_PACKETS; i++) words[i] = load_packet(peer->entries[pass % 2] + i * PACKET_BYTES);
#pragma unroll
  for (int i = 0; i < ENTRY_PACKETS; i++) arrived &= words[i].has((uint32_t)pass);
  entry = {(char *)words[0].data(), (char *)words[1].data(), words[2].data(), words[3].data()};
  return arrived;
}

DEVICE entry_verdict take_entry(const work_item &item, uint32_t rank, const entry_record &entry) {
  peers[rank] = {peers[rank].halves, entry.input, entry.output, entry.scalar};
  return judge_entry(&item, entry.signature);
}

DEVICE bool await_entries(const work_item &item, uint64_t pass) {
#pragma unroll 1
  for (uint32_t rank = threadIdx.x % 32; rank < state.own.ranks; rank += 32) {
    entry_record entry;
    for (spin_wait wait; !load_entry(&own_control()->peers[rank], pass, entry);)
      if (!wait.keep_waiting(&rank)) return false;
    entry_verdict verdict = take_entry(item, rank, entry);
    if (verdict == ENTRY_DISAGREES) return give_up(FAILURE_MISMATCH, rank);
    if (verdict == ENTRY_DECLINES) state.declined = true;
  }
  return true;
}

/* Each block keeps its own count of passes, and those of the blocks that this launch lacks. */
DEVICE void count_passes(uint64_t next) {
#pragma unroll 1
  for (uint32_t copy = blockIdx.x + threadIdx.x % 32 * gridDim.x; copy < state.own.max_blocks; copy += 32 * gridDim.x)
    own_control()->next_pass[copy] = next;
}

/* The last block to finish a pass opens the next; the fences chain the others' work to it. */
DEVICE void finish_pass(uint64_t pass) {
  __syncthreads();
  if (!in_last_warp()) return;
  bool last = false;
  if (threadIdx.x % 32 == 0) {
    fence_device();
    last = atomicInc(&own_control()->arrivals[pass % 2], gridDim.x - 1) == gridDim.x - 1;
    fence_device();
  }
  if (!__any_sync(~0U, last)) return;
  __syncwarp();
  fence_system();
  open_pass(state.own, pass + 1);
}
