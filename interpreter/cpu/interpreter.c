/* A block's launch: its share of the rows, then its lane of each work item, pass by pass, and then its p2p ops. */
#include "interpreter/cpu/machine.h"
#include "interpreter/protocol/entries.h"
#include "interpreter/protocol/requests.h"
#include "interpreter/protocol/rows.h"

/* Counts this block as done with the pass before its present one. The launch's last pass is not counted, since the next
 * launch opens the one that follows. */
static void finish_previous_pass(const machine *self) {
  uint64_t finished = self->pass.number - 1;
  if (is_last_to_finish(self->control, finished, self->blocks)) open_next_pass(self->work, finished, WHOLE_LOOP);
}

static bool post_entries(machine *self) {
  const launch *work = self->work;
  uint64_t pass = self->pass.number;

  for (uint32_t rank = 0; rank < work->ranks; rank++) {
    bool is_known = grants_credit(self->space->known_open[rank], pass);
    if (!is_known && !await_credit(self->control, rank, pass, &self->wait)) return false;
    post_own_entry(work, self->item, rank, pass);
  }
  return true;
}

static bool await_entries(machine *self, bool *declined) {
  for (uint32_t rank = 0; rank < self->work->ranks; rank++) {
    entry_record entry;
    if (!await_entry(self->control, rank, self->pass.number, &entry, &self->wait)) return false;

    entry_verdict verdict = take_entry(self->item, &entry, &self->space->peers[rank]);
    if (verdict == ENTRY_DISAGREES) return give_up(self, FAILURE_MISMATCH, rank);
    if (verdict == ENTRY_DECLINES) *declined = true;
  }
  return true;
}

/* Block 0 speaks for the rank, and every block reads the entries of the others. If one of them declines, the item's
 * fallback becomes the present item. */
static bool enter_item(machine *self, const work_item *item) {
  self->item = item;
  self->first_pass = self->pass.number;
  self->step = NONE;

  if (self->block == 0) announce_call(self->work, item, self->first_pass, WHOLE_LOOP);
  if (self->block == 0 && posts_entries(item) && !post_entries(self)) return false;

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

static bool run_passes(machine *self) {
  const work_item *item = self->item;
  self->pass.replica = item->lanes == 1 ? self->block : self->block / item->lanes;
  uint32_t lane = self->block - self->pass.replica * item->lanes;

  for (self->pass.start = 0; self->pass.start < item->chunk_bytes; self->pass.start += item->slice_bytes) {
    if (self->pass.start > 0) finish_previous_pass(self);
    if (!run_pass(self, lane)) return false;
    if (self->work->trace) trace_entered(self); /* for a block that has had no step to run */
    self->pass.number++;
  }
  return true;
}

static bool run_items(machine *self) {
  const launch *work = self->work;
  for (uint32_t rank = 0; rank < work->ranks; rank++) self->space->peers[rank].halves = halves_of(work->arenas[rank]);
  if (self->block == 0) open_pass(work, self->pass.number, WHOLE_LOOP);

  for (uint32_t index = 0; index < work->item_count; index += items_of_call(&work->work_list[index])) {
    if (index > 0) finish_previous_pass(self);
    if (!enter_item(self, &work->work_list[index]) || !run_passes(self)) return false;
  }

  thread_share copies = {.first = self->block, .stride = self->blocks};
  commit_passes(self->control, self->pass.number, work->max_blocks, copies);
  return true;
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

static void run_launch(machine *self) {
  const launch *work = self->work;
  if (work->rows.bytes) move_own_rows(self);
  if (!work->item_count && !work->p2p_lists) return;

  self->pass.number = load_first_pass(self->control, self->block);
  if (work->fifo && self->block == 0) publish_launch(work, self->pass.number);
  if (work->item_count && !run_items(self)) return;
  if (work->p2p_lists) run_p2p_ops(self);
}

void cpu_interpret(const launch *work, uint32_t block, uint32_t blocks, cpu_workspace *space) {
  block_trace trace;
  machine self = {.work = work,
                  .control = control_of(work->arena),
                  .space = space,
                  .block = block,
                  .blocks = blocks,
                  .wait.self = &self,
                  .trace = &trace};

  if (work->trace) begin_trace(&self);
  run_launch(&self);
  if (work->trace) end_trace(&self);
}
