/* A block's work items, pass by pass. See control.h. */
#include <string.h>

#include "interpreter/cpu/machine.h"

static peer_state *state_at(const machine *m, uint32_t rank) {
  return &control_of(m->launch->arenas[rank])->peers[m->launch->rank];
}

/* The proxy counts as one more rank. */
static uint32_t audience(const machine *m) { return m->launch->ranks + (m->launch->fifo != NULL); }

static rank_progress *progress_at(const machine *m, uint32_t rank) {
  return rank < m->launch->ranks ? &state_at(m, rank)->progress : &m->launch->fifo->progress;
}

static void open_pass(const machine *m, uint64_t pass) {
  if (must_clear_on_opening(pass))
    memset(half_of(m->item, m->launch->arena + CONTROL_BYTES, pass + 1), 0, m->launch->packet_bytes);
  for (uint32_t rank = 0; rank < audience(m); rank++) store_release(&progress_at(m, rank)->opened, pass);
}

/* The last block to finish a pass opens the next. Acquire and release chain the other blocks' work to it. */
static void finish_pass(const machine *m) {
  uint32_t *arrivals = &m->control->arrivals[(m->pass.number - 1) % 2];
  if (m->blocks > 1 && __atomic_add_fetch(arrivals, 1, __ATOMIC_ACQ_REL) < m->blocks) return;
  __atomic_store_n(arrivals, 0, __ATOMIC_RELAXED);
  open_pass(m, m->pass.number);
}

static bool post_entries(machine *m) {
  for (uint32_t rank = 0; rank < m->launch->ranks; rank++) {
    if (!await_credit(m, rank)) return false;
    entry_record entry = entry_for(m->item, rank);
    cpu_pack(state_at(m, rank)->entries[m->pass.number % 2], &entry, sizeof entry, (uint32_t)m->pass.number);
  }
  return true;
}

static bool await_entries(machine *m, bool *declined) {
  for (uint32_t rank = 0; rank < m->launch->ranks; rank++) {
    entry_record entry;
    peer_view *peer = &m->space->peers[rank];
    if (!cpu_unpack(&entry, m->control->peers[rank].entries[m->pass.number % 2], sizeof entry, (uint32_t)m->pass.number,
                    rank, &m->spin_wait))
      return false;
    *peer = (peer_view){peer->halves, entry.input, entry.output, entry.scalar};
    entry_verdict verdict = judge_entry(m->item, entry.signature);
    if (verdict == ENTRY_DISAGREES) return give_up(m, FAILURE_MISMATCH, rank);
    *declined |= verdict == ENTRY_DECLINES;
  }
  return true;
}

static bool enter(machine *m, bool *declined) {
  m->first_pass = m->pass.number;
  m->step = NONE;
  for (uint32_t rank = 0; m->block == 0 && rank < audience(m); rank++)
    store_release(&progress_at(m, rank)->calls[m->first_pass % CALL_HISTORY],
                  call_stamp(m->item->own.signature, m->first_pass));
  if (m->item->entry_mode != ENTRY_NONE && m->block == 0 && !post_entries(m)) return false;
  return m->item->entry_mode <= ENTRY_STAGED || await_entries(m, declined);
}

/* A block without a lane must still not run two passes ahead of the count of arrivals. */
static bool run_passes(machine *m) {
  const work_item *item = m->item;
  m->pass.replica = item->lanes == 1 ? m->block : m->block / item->lanes;
  uint32_t lane = m->block - m->pass.replica * item->lanes;
  for (m->pass.start = 0; m->pass.start < item->chunk_bytes; m->pass.start += item->slice_bytes, m->pass.number++) {
    if (m->pass.start) finish_pass(m);
    m->step = NONE;
    if (!check_failure(m) || !(m->pass.replica < item->replicas ? run_lane(m, lane) : await_credit(m, m->launch->rank)))
      return false;
  }
  return true;
}

static bool run_items(machine *m) {
  const launch *l = m->launch;
  m->pass.number = m->control->next_pass[m->block];
  for (uint32_t rank = 0; rank < l->ranks; rank++) m->space->peers[rank].halves = l->arenas[rank] + CONTROL_BYTES;
  if (m->block == 0) open_pass(m, m->pass.number);
  for (const work_item *item = l->work_list; item < l->work_list + l->item_count; item += 1 + item->has_fallback) {
    bool declined = false;
    m->item = item;
    if (item > l->work_list) finish_pass(m);
    if (!enter(m, &declined)) return false;
    m->item += declined;
    if (!run_passes(m)) return false;
  }
  for (uint32_t copy = m->block; copy < l->max_blocks; copy += m->blocks) m->control->next_pass[copy] = m->pass.number;
  return true;
}

/* The release pairs with the proxy's acquire of `begun`. */
static void publish_launch(const machine *m) {
  const launch *l = m->launch;
  store_release(&l->fifo->requests_due, m->control->requests_due += l->requests);
  store_release(&l->fifo->passes_due, m->control->next_pass[0] + l->passes);
  store_release(&l->fifo->begun, l->serial);
}

void cpu_interpret(const launch *l, uint32_t block, uint32_t blocks, cpu_workspace *space) {
  machine m = {.launch = l,
               .control = control_of(l->arena),
               .space = space,
               .block = block,
               .blocks = blocks,
               .item = l->work_list};
  m.spin_wait = (waiter){keep_waiting, &m};
  for (uint64_t start = (uint64_t)block * ROW_PIECE_BYTES; start < l->rows.bytes;
       start += (uint64_t)blocks * ROW_PIECE_BYTES) {
    row_move piece = piece_of_rows(l->rows, start);
    cpu_move_rows(space->math, &piece);
  }
  if (l->fifo && block == 0 && (l->item_count || l->p2p_lists)) publish_launch(&m);
  if (l->item_count && !run_items(&m)) return;
  if (l->p2p_lists) run_p2p_ops(&m, (const p2p_op *)(l->work_list + l->item_count));
}
