/* A block's launch: its share of the rows, then its lane of each work item, pass by pass, and then its p2p ops or its
 * share of the row operator. */
#include "interpreter/cpu/call_slots.h"
#include "interpreter/cpu/machine.h"
#include "interpreter/protocol/entries.h"
#include "interpreter/protocol/groups.h"
#include "interpreter/protocol/requests.h"
#include "interpreter/protocol/rows.h"

/* Counts this block as done with its pass, and moves on to the next. The launch's last pass is not counted, since the
 * next launch opens the one that follows. */
static void finish_pass(machine *self) {
  uint64_t finished = self->pass.number++;
  if (!is_last_to_finish(self->control, finished, self->blocks)) return;

  clear_call_slot_if_flags_repeat(self->control, self->pass.number);
  open_next_pass(self->work, finished, WHOLE_LOOP);
}

static bool post_entries(machine *self) {
  const launch *work = self->work;
  uint64_t pass = self->pass.number;

  for (uint32_t rank = 0; rank < work->ranks; rank++) {
    if (is_on_other_host(work, rank)) continue;

    bool is_known = grants_credit(self->space->known_open[rank], pass);
    if (!is_known && !await_credit(self->control, rank, pass, &self->wait)) return false;
    post_own_entry(work, self->item, rank, pass);
  }
  return true;
}

static bool await_entries(machine *self, bool *declined) {
  for (uint32_t rank = 0; rank < self->work->ranks; rank++) {
    if (is_on_other_host(self->work, rank)) continue;

    entry_record entry;
    entry_place place = entry_place_of(self->item, self->work->arena, rank, self->pass.number);
    if (!await_entry(place, rank, &entry, &self->wait)) return false;

    entry_verdict verdict = take_entry(self->item, &entry, &self->space->peers[rank]);
    if (verdict == ENTRY_DISAGREES) return give_up(self, FAILURE_MISMATCH, rank);
    if (verdict == ENTRY_DECLINES) *declined = true;
  }
  return true;
}

static void make_present(machine *self, const work_item *item) {
  self->item = item;
  self->first_pass = self->pass.number;
  self->step = NONE;
}

/* The item's block 0 speaks for the rank, and every block reads the entries of the others. If one of them declines, the
 * item's fallback becomes the present item. */
static bool enter_item(machine *self, uint32_t block) {
  const work_item *item = self->item;
  if (block == 0 && posts_entries(item) && !post_entries(self)) return false;

  bool declined = false;
  if (awaits_entries(item) && !await_entries(self, &declined)) return false;
  if (declined) self->item = item + 1;
  return true;
}

static bool run_pass(machine *self, uint32_t lane) {
  self->step = NONE;
  if (!check_failure(self)) return false;
  if (self->pass.replica < self->item->replicas) return run_lane(self, lane);

  /* A block without a lane waits for its own rank's credit, so that it is never two passes ahead of the count of
   * arrivals. */
  return await_credit(self->control, self->work->rank, self->pass.number, &self->wait);
}

/* Runs the present item, and stays in its last pass. `block` is the one that this block plays, among the item's. */
static bool run_item(machine *self, uint32_t block) {
  if (!enter_item(self, block)) return false;

  const work_item *item = self->item;
  for (uint32_t rank = 0; rank < self->work->ranks; rank++)
    self->space->peers[rank].halves = halves_for(item, self->work->arenas[rank], self->pass.number);
  self->pass.replica = item->lanes == 1 ? block : block / item->lanes;
  uint32_t lane = block - self->pass.replica * item->lanes;

  for (self->pass.start = 0; self->pass.start < item->chunk_bytes; self->pass.start += item->slice_bytes) {
    if (self->pass.start > 0) finish_pass(self);
    if (!run_pass(self, lane)) return false;
    if (self->work->trace) trace_entered(self); /* for a block that has had no step to run */
  }
  return true;
}

static bool run_lone_call(machine *self, const work_item *item) {
  make_present(self, item);
  if (self->block == 0) keep_stamp(self->control, item->own.signature, self->first_pass);
  if (item->follows_overlap && !await_earlier_passes(self->work, self->pass.number, &self->wait)) return false;

  decoded_call *decoded = find_decoded_call(self);
  if (!(decoded ? run_decoded_call(self, decoded) : run_item(self, self->block))) return false;
  self->pass.number += history_of_call(self->item->own.signature);
  return true;
}

/* The first call has been announced. */
static bool run_lone_items(machine *self) {
  const launch *work = self->work;
  for (const work_item *item = work->work_list;;) {
    if (!run_lone_call(self, item)) return false;
    item += items_of_call(item);
    if (item >= work->work_list + lone_items(work)) return true;

    finish_pass(self);
    if (self->block == 0) announce_call(work, item, self->pass.number, WHOLE_LOOP);
  }
}

static bool exchange_offers_in_host(machine *self, bool *declined) {
  const launch *work = self->work;
  const uint64_t pass = self->pass.number;

  for (uint32_t rank = 0; self->block == 0 && rank < work->ranks; rank++) {
    if (is_on_other_host(work, rank)) continue;
    if (!await_credit(self->control, rank, pass, &self->wait)) return false;
    post_offer(work, rank, pass);
  }
  return await_offers(work, OFFERS_OF_HOST, pass, WHOLE_LOOP, declined, &self->wait);
}

static bool exchange_offers_by_rail(machine *self, bool *declined) {
  const launch *work = self->work;
  const uint64_t pass = self->pass.number;
  if (self->block != 0) return await_verdict(work, pass, declined, &self->wait);

  if (!exchange_offers_in_host(self, declined)) return false;
  if (!*declined) {
    if (!await_rail_credits(work, pass, WHOLE_LOOP, &self->wait)) return false;
    post_offer_to_proxy(work, pass);
    if (!await_offers(work, OFFERS_OF_RAIL, pass, WHOLE_LOOP, declined, &self->wait)) return false;
  }

  post_verdict(work, pass, *declined);
  publish_group(work, pass, !*declined);
  return true;
}

/* Until the ranks have decided, a report of failure names the first call. */
static bool exchange_offers(machine *self, bool *declined) {
  const launch *work = self->work;
  uint64_t pass = self->pass.number;
  make_present(self, work->work_list);

  if (!(work->fifo ? exchange_offers_by_rail(self, declined) : exchange_offers_in_host(self, declined))) return false;
  if (*declined && self->block == 0) announce_call(work, work->work_list, pass, WHOLE_LOOP);
  return true;
}

static bool begin_next_group_pass(machine *self) {
  finish_pass(self);
  for (uint32_t rank = 0; rank < self->work->ranks; rank++)
    if (!await_group_pass(self->work, rank, self->pass.number, &self->wait)) return false;
  return true;
}

static bool run_turns(machine *self) {
  const group_turn *turns = group_turns_of(self->work);
  for (const group_turn *turn = &turns[self->block]; turn->item != TURN_END; turn = &turns[turn->next]) {
    if (turn->item == TURN_NEXT_PASS) {
      if (!begin_next_group_pass(self)) return false;
    } else {
      make_present(self, &self->work->work_list[turn->item]);
      if (!run_item(self, turn->block)) return false;
    }
  }
  return true;
}

/* The first call of a fused group is announced only if the group is declined. */
static void open_launch(const machine *self) {
  const launch *work = self->work;
  const uint64_t pass = self->pass.number;
  clear_call_slot_if_flags_repeat(self->control, pass);

  if (has_fused_group(work))
    open_pass(work, pass, WHOLE_LOOP);
  else
    open_first_pass_serially(work, work->work_list, pass);
}

static bool run_items(machine *self) {
  const launch *work = self->work;
  if (self->block == 0) open_launch(self);

  bool runs_alone = !has_fused_group(work);
  if (!runs_alone && !exchange_offers(self, &runs_alone)) return false;
  if (!(runs_alone ? run_lone_items(self) : run_turns(self))) return false;

  thread_share copies = {.first = self->block, .stride = self->blocks};
  commit_passes(self->control, self->pass.number + 1, work->max_blocks, copies);
  const bool needs_all_blocks = work->p2p_follows_overlap || work->row_operator;
  return !needs_all_blocks || await_last_pass(work, self->pass.number, self->blocks, &self->wait);
}

static void move_own_rows(machine *self) {
  const launch *work = self->work;
  if (work->trace) trace_entered(self);

  uint64_t stride = (uint64_t)self->blocks * ROW_PIECE_BYTES;
  for (uint64_t start = (uint64_t)self->block * ROW_PIECE_BYTES; start < work->rows.bytes; start += stride) {
    row_move piece = piece_of_rows(work->rows, start);
    cpu_move_rows(self->space->math, &piece);
  }
  if (work->trace) trace_moved(self);
}

static bool run_with_peers(machine *self) {
  const launch *work = self->work;
  self->pass.number = load_first_pass(self->control, self->block);
  if (work->fifo && self->block == 0 && !has_fused_group(work)) publish_launch(work, self->pass.number);
  if (work->item_count && !run_items(self)) return false;
  return !work->p2p_lists || run_p2p_ops(self);
}

static void run_launch(machine *self) {
  const launch *work = self->work;
  if (own_row_bytes(work)) move_own_rows(self);
  if ((work->item_count || work->p2p_lists) && !run_with_peers(self)) return;
  if (work->row_operator) run_row_operator(self);
}

void cpu_interpret(const launch *work, uint32_t block, uint32_t blocks, cpu_workspace *space) {
  /* With even the zeroes named, the compiler stores each field, and does not clear the whole by an instruction that is
   * slow to start. */
  machine self = {.work = work,
                  .control = control_of(work->arena),
                  .space = space,
                  .block = block,
                  .blocks = blocks,
                  .wait = {.self = &self, .polls = 0},
                  .item = NULL,
                  .p2p_op = NULL,
                  .direct_buffer = NULL,
                  .first_pass = 0,
                  .pass = {.number = 0, .start = 0, .replica = 0},
                  .at = NULL,
                  .step = 0,
                  .is_far_ahead = false,
                  .waited_ns = 0};

  if (work->trace) begin_trace(&self);
  run_launch(&self);
  if (work->trace) end_trace(&self);
}
