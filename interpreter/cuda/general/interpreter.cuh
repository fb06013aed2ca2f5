/* The GPU's interpreter. A block runs its lane of each work item, pass by pass and window by window, and then its share
 * of the p2p ops. Items and p2p ops go through one loop, so that a kernel holds the code of the moves only once. */
#pragma once

#include "interpreter/cuda/general/groups.cuh"
#include "interpreter/cuda/general/instructions.cuh"
#include "interpreter/cuda/general/row_operators.cuh"

/* The launch of the calling block's rank. */
DEVICE const launch &own_launch(const launch &given) {
  return given.shared_launch ? given.shared_launch[blockIdx.y] : given;
}

/* Makes another item the present one. */
static __device__ __noinline__ void load_item(uint32_t index, uint64_t pass) {
  __syncthreads();
  if (threadIdx.x < WARP_THREADS) {
    copy_by_warp<sizeof(work_item)>(&present_item(), state.work.work_list + index);
    state.declined = false;
    position.item_pass = pass;
    if (blockIdx.x == 0 && !state.is_fused)
      announce_call(&state.work, state.work.work_list + index, pass, warp_share());
  }
  __syncthreads();
}

/* Moves on to the pass of a queue that is ready. Returns false when all queues are empty, and on giving up. */
DEVICE bool begin_queue_pass(cursor &at) {
  if (!select_queue()) return false;

  const p2p_queue &queue = queues()[state.served_queue];
  at.pass = {.number = queue.pass, .start = queue.start, .replica = 0};
  at.where.lane = 0;
  at.has_credits = true;
  return true;
}

DEVICE bool begin_p2p_ops(cursor &at) {
  open_queues();
  return begin_queue_pass(at);
}

/* Moves on from the launch's last pass to its p2p ops, if it has any. */
DEVICE bool end_items(cursor &at) {
  at.index = state.work.item_count;
  at.is_entering = false;
  if (in_last_warp()) commit_block_passes(at.pass.number + 1);
  if (!state.work.p2p_lists) return false;

  return (!state.work.p2p_follows_overlap || await_all_items(at.pass.number)) && begin_p2p_ops(at);
}

/* Moves on to the block's next item of a fused group. */
DEVICE bool take_turn(cursor &at) {
  const begun_turn turn = begin_turn(at.pass.number);
  if (turn.has_given_up) return false;

  at.pass.number = turn.pass;
  if (turn.item == TURN_END) return end_items(at);

  at.index = turn.item;
  at.is_entering = true;
  at.has_credits = !state.work.fifo;
  find_lane(present_item(), state.item_block, at);
  return true;
}

/* Begins the item at the cursor, which has its pass to itself. */
DEVICE bool begin_lone_item(cursor &at) {
  load_item(at.index, at.pass.number);
  at.is_entering = true;
  find_lane(present_item(), blockIdx.x, at);
  return !present_item().follows_overlap || await_earlier_calls(at.pass.number);
}

/* Moves on to the next pass of the present item. The barrier also keeps decoding from the window that is in use. */
DEVICE void begin_later_pass(cursor &at) {
  const pass_change change = change_of_pass(&present_item(), position.item_pass, at.pass.number);
  if (change.opens_next)
    finish_pass(at.pass.number);
  else
    __syncthreads();

  at.has_credits = change.has_credits;
  at.pass.number++;
}

/* Moves on from a pass that has ended. Returns false at the end of the launch. */
DEVICE bool advance(cursor &at) {
  const work_item &item = present_item();
  at.where.window = 0;
  at.where.word = 0;
  at.has_credits = false;
  if (at.index >= state.work.item_count) return finish_queue_pass() && begin_queue_pass(at);

  at.pass.start += item.slice_bytes;
  if (at.pass.start < item.chunk_bytes) {
    begin_later_pass(at);
    return true;
  }

  at.pass.start = 0;
  if (state.is_fused) return take_turn(at);

  at.pass.number += history_of_call(item.own.signature);
  at.index += items_of_call(&item);
  if (at.index >= lone_items(&state.work)) return end_items(at);

  finish_pass(at.pass.number);
  at.pass.number++;
  return begin_lone_item(at);
}

/* A thread whose word is a credit waits for that one. A block without a lane waits for its own rank's, so that it is
 * never two passes ahead of the count of arrivals. */
DEVICE bool await_credits(const cursor &at, const decoded_word &word) {
  const bool has_credit_word = word.operand.space == SPACE_CREDIT;
  const bool stands_in_for_lane = at.where.lane == NONE && threadIdx.x == 0;
  if (at.has_credits || at.where.row || !(has_credit_word || stands_in_for_lane)) return true;

  const uint32_t rank = has_credit_word ? word.operand.rank : state.work.rank;
  return state.work.network_shift ? await_lane_credit_of(rank, at.pass.number) : await_credit_of(rank, at.pass.number);
}

/* The last warp does this. Block 0 speaks for the rank, and every block reads the entries of the others. */
DEVICE bool exchange_entries(const work_item &item, const cursor &at) {
  if (!at.is_entering || !posts_entries(&item) || !in_last_warp()) return true;
  if (!at.has_credits && blockIdx.x == 0 && !post_entries(at.pass.number)) return false;
  return item.entry_mode == ENTRY_STAGED || await_entries(item, at.pass.number);
}

/* The start of a launch whose lists are not in the parameter, or that has only p2p ops. It gives the first pass, and
 * returns what launch_prologue does. */
static __device__ __noinline__ bool start_from_memory(const launch *given, uint64_t *first_pass) {
  const launch &work = own_launch(*given);
  const work_item *items = work.work_list ? work.work_list : work.items;
  const uint64_t pass = load_first_pass(control_of(work.arena), blockIdx.x);
  *first_pass = pass;

  const bool is_ready = launch_prologue(work, items, pass);
  __syncthreads();

  state.work.work_list = items;
  if (!work.item_count) leave_present_item();
  return is_ready;
}

/* The buffers of a call of several passes outgrow the cache, and would only push its messages out. So would a message
 * that has been read, unless other ranks read it too. */
DEVICE bool is_streamed(const work_item &item, const decoded_word &word) {
  return is_user_operand(word.operand) || (word.is_source && word.operand.rank == item.rank);
}

/* Decodes the window at the cursor. The buffers of peers are known unless the item has yet to exchange its entries. */
DEVICE decoded_word decode_window(const work_item &item, cursor &at, bool uses_peer_buffers) {
  at.where.stamp++;
  if (threadIdx.x == 0) position.step = NONE;

  const decoded_word word = decode(
      item, at.pass, at.where, fetch_own_word(item, at.where), [](uint32_t rank) { return peers[rank].halves; },
      state.work.network_shift);
  if (uses_peer_buffers && !at.is_entering) bind_buffers(item, word, at.where.stamp);

  if (item.streams_data && at.pass.start && is_streamed(item, word)) ends[threadIdx.x].streamed = true;
  return word;
}

/* Replaces an item that some rank has declined by its fallback, in the same pass. */
DEVICE void take_fallback(cursor &at) {
  at.index++;
  load_item(at.index, at.pass.number);
  find_lane(present_item(), state.is_fused ? state.item_block : blockIdx.x, at);
  at.where.word = 0;
}

/* Runs windows until the launch ends or the block gives up. If `is_decoded`, the first window has been, and `word` is
 * the thread's own. `shortened` is the launch if its call is to be shortened, and else NULL. */
template <kernel_kind KIND, bool TRACED>
DEVICE void run_windows(cursor &at, decoded_word word, bool is_decoded, const launch *shortened = nullptr) {
  const work_item &item = present_item();
  if (shortened) shorten_present_item(shortened);

  /* Where the passes are known, they are committed here, and the launch ends with the last one's last instruction. */
  const uint64_t last_pass = state.work.ends_with_passes ? at.pass.number + state.work.passes - 1 : 0;
  if (last_pass && in_last_warp()) commit_block_passes(pass_after_call(last_pass, item.own.signature));

  for (;; is_decoded = false) {
    const bool uses_peer_buffers = awaits_entries(&item);
    if (__builtin_expect(!is_decoded, 0)) word = decode_window(item, at, uses_peer_buffers);

    /* This is also the barrier after decoding. The usual start has had one, and waits for nothing. */
    if (__builtin_expect(!is_decoded || !at.has_credits || uses_peer_buffers, 0) &&
        !all_succeed(exchange_entries(item, at) && await_credits(at, word)))
      return;

    if (__builtin_expect(uses_peer_buffers && at.is_entering, 0)) {
      at.is_entering = false;
      if (__builtin_expect(state.declined, 0)) {
        take_fallback(at);
        if (shortened) shorten_present_item(shortened);
        continue;
      }
      bind_buffers(item, word, at.where.stamp);
      __syncthreads();
    }
    at.is_entering = false;

    const stop_reason reason = run_window<KIND, TRACED>(item, at.pass.number, at.where);
    if (reason == GAVE_UP) return;
    if (reason == PASS_ENDED && ((last_pass && at.pass.number == last_pass) || !advance(at))) return;
  }
}

/* Begins a group, once the ranks have decided whether it is fused. Returns false if the block has nothing to run. */
DEVICE bool begin_group(cursor &at) {
  at.pass.number = position.item_pass;
  at.where.stamp = first_stamp(at.pass.number);
  return state.is_fused ? take_turn(at) : begin_lone_item(at);
}

/* Begins any other launch, and returns likewise. If `is_decoded`, `word` becomes the thread's own. */
DEVICE bool start_alone(const launch &given, bool is_decoded, cursor &at, decoded_word &word) {
  bool is_ready;
  if (__builtin_expect(is_decoded, 1)) {
    find_lane(given.items[0], blockIdx.x, at);
    word = start_from_parameter(given, given.items[0], at, is_ready, given.network_shift);
    if (in_last_warp()) state.work.work_list = given.items;
  } else {
    __shared__ uint64_t first_pass;
    is_ready = start_from_memory(&given, &first_pass);
    at.pass.number = first_pass;
    at.where.stamp = first_stamp(first_pass);
    if (state.work.item_count) find_lane(present_item(), blockIdx.x, at);
  }

  at.has_credits = all_succeed(is_ready);
  at.is_entering = state.work.item_count != 0;
  if (__builtin_expect(!at.has_credits, 0) && !all_succeed(threadIdx.x != 0 || check_failure())) return false;
  if (__builtin_expect(!at.is_entering, 0) && !begin_p2p_ops(at)) return false;
  if (is_decoded) skip_credits(at);
  return true;
}

template <kernel_kind KIND, bool TRACED> DEVICE void interpret(const launch &given) {
  cursor at = {};
  decoded_word word;
  const bool is_shortened = KIND == KERNEL_INDEXED && shortens_call(own_launch(given).row_operator);
  const bool is_decoded = given.item_count && !given.work_list && !is_shortened;
  if (!is_decoded && !given.shared_launch && !given.arena) return; /* the loader's empty launch */
  await_earlier_kernel();

  /* A group's list is never in the parameter. */
  const bool has_group = __builtin_expect(!is_decoded, 0) && has_fused_group(&own_launch(given));
  if (has_group ? agree_and_fetch_turn(&own_launch(given)) && begin_group(at)
                : start_alone(given, is_decoded, at, word))
    run_windows<KIND, TRACED>(at, word, is_decoded, is_shortened ? &own_launch(given) : nullptr);
}
