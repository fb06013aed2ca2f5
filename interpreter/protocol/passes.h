/* Passes and credits. A rank tells all others which pass it has opened. That is their credit to use, in the pass after
 * it, the half of its arena that it has finished with. See abi/control.h. */
#ifndef WEFT_INTERPRETER_PROTOCOL_PASSES_H
#define WEFT_INTERPRETER_PROTOCOL_PASSES_H

#include "interpreter/protocol/pending_sends.h"

/* The pass with which a block begins a launch. The end of the rank's last launch has ordered it. */
PROTOCOL uint64_t load_first_pass(const control_block *control, uint32_t block) {
  return ordered_load(&control->next_pass[block], ORDER_RELAXED);
}

/* The first pass of the call that follows one with this signature and this last pass. */
PROTOCOL uint64_t pass_after_call(uint64_t last_pass, uint64_t signature) {
  return last_pass + history_of_call(signature) + 1;
}

/* Leaves the first pass of the next launch in the copies that `copies` selects. Each block does so for its own copy,
 * and for a part of those of the blocks that this launch lacks. No other block of the launch reads these. */
PROTOCOL void commit_passes(control_block *control, uint64_t next_pass, uint32_t max_blocks, thread_share copies) {
  NO_UNROLL
  for (uint32_t copy = copies.first; copy < max_blocks; copy += copies.stride) control->next_pass[copy] = next_pass;
}

/* A rank's table of arenas has its own for each rank on another host. */
PROTOCOL bool is_on_other_host(const launch *work, uint32_t rank) {
  return work->fifo && rank != work->rank && arena_of(work, rank) == work->arena;
}

/* Whether the progress of `rank` comes into a network arena that is not the arena itself. */
PROTOCOL bool has_staged_progress(const launch *work, uint32_t rank) {
  return work->network_shift && is_on_other_host(work, rank);
}

/* The control block into which the progress of `rank` comes. */
PROTOCOL const control_block *control_for(const launch *work, uint32_t rank) {
  return control_of(has_staged_progress(work, rank) ? network_arena_of(work) : work->arena);
}

/* The latest pass that a rank is known to have opened. An acquire pairs with that rank's open_pass. */
PROTOCOL uint64_t load_opened(const control_block *control, uint32_t rank, access_order order) {
  return ordered_load(&control->peers[rank].progress.opened, order);
}

/* A rank that has opened the pass before `pass` has finished the last one that used the same half. */
PROTOCOL bool grants_credit(uint64_t opened, uint64_t pass) { return opened + 1 >= count_of_pass(pass); }

/* Whether this rank may use the arena of `rank` in the pass. */
PROTOCOL bool has_credit(const control_block *control, uint32_t rank, uint64_t pass, access_order order) {
  return grants_credit(load_opened(control, rank, order), pass);
}

/* The acquire pairs with the fence in open_next_pass, or with the end of that rank's last launch. */
PROTOCOL_WAIT bool await_credit(const control_block *control, uint32_t rank, uint64_t pass, spin_wait *wait) {
  SPIN_UNTIL(has_credit(control, rank, pass, ORDER_ACQUIRE), wait, &rank);
  return true;
}

PROTOCOL bool poll_credit(const launch *work, uint32_t rank, uint64_t pass) {
  control_block *control = control_of(work->arena);
  if (has_credit(control, rank, pass, ORDER_ACQUIRE)) return true;

  if (has_staged_progress(work, rank))
    copy_host_count(&control_of(network_arena_of(work))->peers[rank].progress.opened,
                    &control->peers[rank].progress.opened, &control->is_copying_credit[rank]);
  return false;
}

/* As await_credit, for a rank that may be on another host. */
PROTOCOL_WAIT bool await_any_credit(const launch *work, uint32_t rank, uint64_t pass, spin_wait *wait) {
  SPIN_UNTIL(poll_credit(work, rank, pass), wait, &rank);
  return true;
}

/* The wait for one of the credits that begin a lane. With a twin, a lane stages its messages without the credits of
 * other hosts, and each send awaits its own. One look at them here saves most sends a trip to host memory. */
PROTOCOL_WAIT bool await_lane_credit(const launch *work, uint32_t rank, uint64_t pass, spin_wait *wait) {
  if (has_staged_progress(work, rank)) {
    poll_credit(work, rank, pass);
    return true;
  }

  if (!await_credit(control_of(work->arena), rank, pass, wait)) return false;
  return rank != work->rank || !work->network_shift || await_pending_sends(work, pass, wait);
}

/* A rank's progress is read by every rank, and then by its proxy, which passes it on to other hosts. */
PROTOCOL uint32_t progress_readers(const launch *work) { return work->fifo ? work->ranks + 1 : work->ranks; }

/* The place in an arena that only `writer` writes. */
PROTOCOL peer_state *state_in(char *arena, uint32_t writer) { return &control_of(arena)->peers[writer]; }

PROTOCOL rank_progress *progress_at(const launch *work, uint32_t reader) {
  return reader < work->ranks ? &state_in(arena_of(work, reader), work->rank)->progress : &work->fifo->progress;
}

/* Flags repeat after FLAG_PERIOD passes, so a half is cleared before a stale one could pass for a new one. */
PROTOCOL void clear_if_flags_repeat(char *arena, uint64_t half_bytes, uint64_t packet_bytes, uint64_t opened) {
  if (must_clear_on_opening(opened)) clear_packets(halves_of(arena) + (opened + 1) % 2 * half_bytes, packet_bytes);
}

/* The store is relaxed. Its release is the fence in open_next_pass, or the end of the rank's last launch. */
PROTOCOL void post_opened(rank_progress *progress, uint64_t pass) {
  ordered_store(&progress->opened, count_of_pass(pass), ORDER_RELAXED);
}

/* A stamp only serves to name a mismatch and publishes no data, so the store is relaxed. */
PROTOCOL void post_stamp(rank_progress *progress, uint64_t signature, uint64_t first_pass) {
  ordered_store(&progress->calls[first_pass % CALL_HISTORY], call_stamp(signature, first_pass), ORDER_RELAXED);
}

/* Tells one reader of the first pass of a launch, and of the call that it begins. */
PROTOCOL void post_first_pass(rank_progress *progress, uint64_t signature, uint64_t pass) {
  post_opened(progress, pass);
  post_stamp(progress, signature, pass);
}

/* Tells all readers that this rank has finished the passes before `pass`. */
PROTOCOL void open_pass(const launch *work, uint64_t pass, thread_share readers) {
  clear_if_flags_repeat(work->arena, work->half_bytes, work->packet_bytes, pass);
  if (work->network_shift) clear_if_flags_repeat(network_arena_of(work), work->half_bytes, work->packet_bytes, pass);
  NO_UNROLL
  for (uint32_t reader = readers.first; reader < progress_readers(work); reader += readers.stride)
    post_opened(progress_at(work, reader), pass);
  if (work->network_shift && readers.first == 0) post_pending_sends(work, pass);
}

/* Tells all readers which call begins with the pass. */
PROTOCOL void announce_call(const launch *work, const work_item *item, uint64_t pass, thread_share readers) {
  NO_UNROLL
  for (uint32_t reader = readers.first; reader < progress_readers(work); reader += readers.stride)
    post_stamp(progress_at(work, reader), item->own.signature, pass);
}

/* Does what open_pass and announce_call do, in one trip to memory. Block 0 begins a launch with it. */
PROTOCOL void open_first_pass(const launch *work, const work_item *item, uint64_t pass, thread_share readers) {
  if (__builtin_expect(must_clear_on_opening(pass) || work->network_shift, 0)) open_pass(work, pass, readers);
  NO_UNROLL
  for (uint32_t reader = readers.first; reader < progress_readers(work); reader += readers.stride)
    post_first_pass(progress_at(work, reader), item->own.signature, pass);
}

/* The same for a block of one thread, as on the CPU. It reads the launch ahead of its loop, since the compiler would
 * otherwise load that anew after each atomic store, at a cost that shows in a short call. */
PROTOCOL void open_first_pass_serially(const launch *work, const work_item *item, uint64_t pass) {
  const thread_share all_readers = {.first = 0, .stride = 1};
  if (must_clear_on_opening(pass)) open_pass(work, pass, all_readers);

  const uint64_t signature = item->own.signature;
  const uint32_t own_rank = work->rank;
  char *const *end = work->arenas + work->ranks;
  for (char *const *arena = work->arenas; arena < end; arena++)
    post_first_pass(&state_in(*arena, own_rank)->progress, signature, pass);
  if (work->fifo) post_first_pass(&work->fifo->progress, signature, pass);
}

/* What a block must do between a pass of a call and the next. */
typedef struct {
  bool opens_next;  /* it counts itself, so that the rank can open the next pass */
  bool has_credits; /* for the next pass, without looking */
} pass_change;

/* A self-paced item needs credits only for its first two passes, since its flags imply the others. So its rank opens
 * only the last pass, for the calls that follow, and no replica ever waits for another. Flags are cleared on opening a
 * pass, so an item in which they start over opens all. */
PROTOCOL pass_change change_of_pass(const work_item *item, uint64_t first_pass, uint64_t finished) {
  const uint32_t passes = item->self_paced_passes;
  const uint64_t next_index = finished + 1 - first_pass;
  const bool is_self_paced = passes && first_pass % FLAG_PERIOD + passes + 1 < FLAG_PERIOD;

  pass_change change = {.opens_next = !is_self_paced || next_index + 1 == passes,
                        .has_credits = is_self_paced && next_index >= 2};
  return change;
}

/* One thread of each block calls this at the end of every pass but the launch's last. The block that is the last to
 * finish has acquired the work of all others, and must call open_next_pass. */
PROTOCOL bool is_last_to_finish(control_block *control, uint64_t pass, uint32_t blocks) {
  return count_arrival(&control->arrivals[pass % 2], blocks);
}

/* The fence releases the work of all blocks in the pass, and pairs with the acquire in await_credit. */
PROTOCOL void open_next_pass(const launch *work, uint64_t finished, thread_share readers) {
  ordered_fence(SCOPE_SYSTEM);
  open_pass(work, finished + 1, readers);
}

#endif
