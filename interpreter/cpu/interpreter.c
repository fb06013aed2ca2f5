#include "interpreter/cpu/interpreter.h"

#include <sched.h>
#include <string.h>

#include "interpreter/addressing.h"
#include "kernels/cpu/move.h"
#include "support/clock.h"

enum { SPINS = 256, POLLS_BETWEEN_CHECKS = 16, YIELD_NS = 2000000, LONGEST_SLEEP_NS = 200000 };

typedef struct {
  const launch *launch;
  control_block *control;
  cpu_workspace *space;
  uint32_t block, blocks;
  const work_item *item;
  uint64_t first_pass; /* of the item */
  pass_position pass;
  uint32_t step;
  uint64_t requests_made; /* to the proxy, by all blocks, up to this one's last */
  uint64_t waiting_since, waited;
  waiter patience;
} machine;

static uint64_t load_acquire(const uint64_t *at) { return __atomic_load_n(at, __ATOMIC_ACQUIRE); }
static void store_release(uint64_t *at, uint64_t value) { __atomic_store_n(at, value, __ATOMIC_RELEASE); }

static uint32_t absent_rank(const machine *m) {
  for (uint32_t rank = 0; rank < m->launch->ranks; rank++)
    if (rank != m->launch->rank && load_acquire(&m->control->peers[rank].opened) < m->first_pass) return rank;
  return NONE;
}

static uint32_t disagreeing_rank(const machine *m) {
  uint64_t own = call_stamp(m->item, m->first_pass);
  for (uint32_t rank = 0; rank < m->launch->ranks; rank++)
    if (stamps_disagree(own, load_acquire(&m->control->peers[rank].calls[m->first_pass % CALL_HISTORY]))) return rank;
  return NONE;
}

/* The first block to fail writes the report, and alarms all ranks unless it was alarmed itself.
 * The release pairs with the host's acquire of `failure`. */
static bool give_up(const machine *m, failure_kind kind, uint32_t peer) {
  if (__atomic_exchange_n(&m->control->failed, 1, __ATOMIC_RELAXED)) return false;
  uint64_t heard = load_acquire(&m->control->alarm), alarm = heard ? heard
                                                             : kind == FAILURE_ABORTED
                                                                 ? load_acquire(&m->launch->report->abort)
                                                                 : pair_key(kind, m->launch->rank);
  for (uint32_t rank = 0; !heard && rank < m->launch->ranks; rank++)
    store_release(&control_of(m->launch->arenas[rank])->alarm, alarm);
  host_report *report = m->launch->report;
  report->program = m->item->program;
  report->step = m->step;
  report->peer = peer;
  report->absent = absent_rank(m);
  report->origin = (uint32_t)alarm;
  store_release(&report->failure, alarm >> 32);
  return false;
}

static bool may_go_on(machine *m, uint32_t peer) {
  m->waited = clock_ns() - m->waiting_since;
  if (load_acquire(&m->control->alarm)) return give_up(m, FAILURE_NONE, peer);
  uint32_t other = disagreeing_rank(m);
  if (other != NONE) return give_up(m, FAILURE_MISMATCH, other);
  if (load_acquire(&m->launch->report->abort)) return give_up(m, FAILURE_ABORTED, peer);
  return m->waited < m->launch->timeout_ns || give_up(m, FAILURE_TIMEOUT, peer);
}

/* Spins, then yields, then sleeps: with more ranks than cores, the peer needs this core. */
static bool keep_waiting(void *context, uint32_t peer, uint64_t polls) {
  machine *m = context;
  uint64_t spins = m->space->crowded ? 0 : SPINS;
  if (polls < spins) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
    return true;
  }
  if (polls == spins) m->waiting_since = clock_ns(), m->waited = 0;
  if ((polls - spins + 1) % POLLS_BETWEEN_CHECKS == 0 && !may_go_on(m, peer)) return false;
  if (m->waited < YIELD_NS)
    sched_yield();
  else
    sleep_ns(min_u64(m->waited / 64, LONGEST_SLEEP_NS));
  return true;
}

/* The acquire pairs with the release in open_pass. */
static bool await_credit(machine *m, uint32_t rank) {
  for (uint64_t polls = 0; load_acquire(&m->control->peers[rank].opened) + 1 < m->pass.number; polls++)
    if (!keep_waiting(m, rank, polls)) return false;
  return true;
}

/* A flag is half a packet without data. */
static void post(const machine *m, bytecode_operand o) {
  char *slot = slot_of(m->launch, m->space->peers[o.rank].arena, m->pass.number, o.chunk);
  cpu_pack(slot, &m->item->own, o.space == SPACE_ENTRY ? sizeof(entry_record) : sizeof(uint32_t),
           pass_flag(m->item, m->pass.number));
}

static bool await_flag(machine *m, bytecode_operand o) {
  entry_record entry;
  const char *slot = slot_of(m->launch, m->launch->arena, m->pass.number, o.chunk);
  if (!cpu_unpack(&entry, slot, o.space == SPACE_ENTRY ? sizeof entry : sizeof(uint32_t),
                  pass_flag(m->item, m->pass.number), o.rank, &m->patience))
    return false;
  if (o.space != SPACE_ENTRY) return true;
  peer_view *peer = &m->space->peers[o.rank];
  *peer = (peer_view){peer->arena, entry.input, entry.output, entry.scalar};
  return entry.signature == m->item->own.signature || give_up(m, FAILURE_MISMATCH, o.rank);
}

/* The acquire pairs with the proxy's release of `completed`. */
static bool await_completed(machine *m, uint64_t count, uint32_t peer) {
  for (uint64_t polls = 0; load_acquire(&m->control->fifo.completed) < count; polls++)
    if (!keep_waiting(m, peer, polls)) return false;
  return true;
}

static bool enqueue(machine *m, proxy_request request) {
  m->requests_made = __atomic_add_fetch(&m->control->fifo.issued, 1, __ATOMIC_RELAXED);
  if (!await_completed(m, minus_or_zero(m->requests_made, FIFO_SLOTS), request.peer)) return false;
  proxy_request *slot = &m->control->fifo.slots[(m->requests_made - 1) % FIFO_SLOTS];
  memcpy(slot, &request, offsetof(proxy_request, ticket));
  __atomic_store_n(&slot->ticket, (uint32_t)m->requests_made, __ATOMIC_RELEASE);
  return true;
}

static bool notify(machine *m, bytecode_operand o) {
  return enqueue(m, notify_request(m->launch, o.rank, slot_of(m->launch, m->launch->arena, m->pass.number, o.chunk),
                                   pass_flag(m->item, m->pass.number)));
}

static bool run_move(machine *m, const code_word *at) {
  move_shape shape = shape_of(m->item, m->pass, at);
  move described = move_of(m->launch, m->item, m->pass, at->op, shape.bytes, m->space->ends);
  for (uint32_t row = 0; row < shape.rows; row++) {
    for (uint32_t i = 0; i < at->op.operands; i++) {
      bytecode_operand o = first_operand(at)[i].operand;
      const peer_view *owner = &m->space->peers[o.rank];
      uint64_t offset;
      m->space->ends[i] = resolve_operand(m->launch, m->item, m->pass, owner->arena, o, shape, row, &offset);
      bind_buffer(&m->space->ends[i], owner, o, offset);
    }
    if (at->op.opcode == OPCODE_SEND)
      return enqueue(m, send_request(m->launch, m->item, m->space->ends, shape.bytes, shape.rows));
    if (!cpu_move(m->space->math, &described, &m->patience)) return false;
  }
  return true;
}

static bool run_instruction(machine *m, const code_word *at) {
  m->step = at->op.step;
  if (moves_data(at->op)) return run_move(m, at);
  for (const code_word *word = first_operand(at); word < next_instruction(at); word++) {
    if (at->op.opcode == OPCODE_POST) post(m, word->operand);
    if (at->op.opcode == OPCODE_NOTIFY && !notify(m, word->operand)) return false;
    if (at->op.opcode == OPCODE_DRAIN && !await_completed(m, m->requests_made, word->operand.rank)) return false;
    if (at->op.opcode == OPCODE_WAIT && !await_flag(m, word->operand)) return false;
    if (at->op.opcode == OPCODE_CREDIT && !await_credit(m, word->operand.rank)) return false;
  }
  return true;
}

static bool run_pass(machine *m) {
  m->step = NONE;
  if (load_acquire(&m->control->alarm)) return give_up(m, FAILURE_NONE, NONE);
  /* A block without a lane must still not run two passes ahead of the count of arrivals. */
  if (m->block >= m->item->lanes) return await_credit(m, m->launch->rank);
  for (const code_word *at = m->item->code + (size_t)m->block * m->item->lane_words; at->op.opcode != OPCODE_END;
       at = next_instruction(at))
    if (!run_instruction(m, at)) return false;
  return true;
}

static peer_state *state_at(const machine *m, uint32_t rank) {
  return &control_of(m->space->peers[rank].arena)->peers[m->launch->rank];
}

static void open_pass(const machine *m, uint64_t pass) {
  if (must_clear_on_opening(pass)) memset(half_of(m->launch, m->launch->arena, pass + 1), 0, m->launch->packet_bytes);
  for (uint32_t rank = 0; rank < m->launch->ranks; rank++) store_release(&state_at(m, rank)->opened, pass);
}

/* The last block to finish a pass opens the next. Acquire and release chain the other blocks' work to it. */
static void finish_pass(const machine *m) {
  uint32_t *arrivals = &m->control->arrivals[m->pass.number % 2];
  if (m->blocks > 1 && __atomic_add_fetch(arrivals, 1, __ATOMIC_ACQ_REL) < m->blocks) return;
  __atomic_store_n(arrivals, 0, __ATOMIC_RELAXED);
  open_pass(m, m->pass.number + 1);
}

static bool run_item(machine *m, bool last_item) {
  const work_item *item = m->item;
  m->first_pass = m->pass.number;
  m->space->peers[m->launch->rank] = (peer_view){m->launch->arena, item->own.input, item->own.output, item->own.scalar};
  for (uint32_t rank = 0; m->block == 0 && rank < m->launch->ranks; rank++)
    store_release(&state_at(m, rank)->calls[m->first_pass % CALL_HISTORY], call_stamp(item, m->first_pass));
  for (m->pass.start = 0; m->pass.start < item->chunk_bytes; m->pass.start += item->slice_bytes, m->pass.number++) {
    if (!run_pass(m)) return false;
    if (!last_item || m->pass.start + item->slice_bytes < item->chunk_bytes) finish_pass(m);
  }
  return true;
}

void cpu_interpret(const launch *l, uint32_t block, uint32_t blocks, cpu_workspace *space) {
  machine m = {.launch = l, .control = control_of(l->arena), .space = space, .block = block, .blocks = blocks};
  m.patience = (waiter){keep_waiting, &m};
  m.pass.number = m.control->next_pass[block];
  for (uint32_t rank = 0; rank < l->ranks; rank++) space->peers[rank].arena = l->arenas[rank];
  if (block == 0) open_pass(&m, m.pass.number);
  for (uint32_t i = 0; i < l->item_count; i++) {
    m.item = &l->items[i];
    if (!run_item(&m, i + 1 == l->item_count)) return;
  }
  for (uint32_t copy = block; copy < MOST_BLOCKS; copy += blocks) m.control->next_pass[copy] = m.pass.number;
}
