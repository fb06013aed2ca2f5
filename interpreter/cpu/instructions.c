/* One lane's code, for one pass. */
#include <string.h>

#include "interpreter/cpu/machine.h"
#include "support/clock.h"

static uint32_t present_flag(const machine *m) { return pass_flag(m->item->own.signature, m->pass.number); }

static char *flag_slot(const machine *m, uint32_t rank, bytecode_operand o) {
  return slot_of(m->item, m->space->peers[rank].halves, m->pass, o.chunk);
}

/* A flag is half a packet without data. The release pairs with await_flag. */
static void post(const machine *m, bytecode_operand o) {
  store_release((uint64_t *)flag_slot(m, o.rank, o), pair_key(present_flag(m), 0));
}

static bool await_flag(machine *m, bytecode_operand o) {
  const uint64_t *slot = (const uint64_t *)flag_slot(m, m->item->rank, o);
  for (uint64_t polls = 0; load_acquire(slot) >> 32 != present_flag(m); polls++)
    if (!keep_waiting(m, o.rank, polls)) return false;
  note_heard(m, o.rank);
  return true;
}

/* The acquire pairs with the proxy's release of `completed`. */
static bool await_completed(machine *m, uint64_t count, uint32_t peer) {
  for (uint64_t polls = 0; load_acquire(&m->launch->fifo->completed) < count; polls++)
    if (!keep_waiting(m, peer, polls)) return false;
  return true;
}

bool enqueue(machine *m, proxy_request request) {
  m->requests_made = __atomic_add_fetch(&m->control->requests, 1, __ATOMIC_RELAXED);
  if (!await_completed(m, minus_or_zero(m->requests_made, FIFO_SLOTS), request.peer)) return false;
  proxy_request *slot = &m->launch->fifo->slots[(m->requests_made - 1) % FIFO_SLOTS];
  memcpy(slot, &request, offsetof(proxy_request, ticket));
  __atomic_store_n(&slot->ticket, (uint32_t)m->requests_made, __ATOMIC_RELEASE);
  return true;
}

static bool run_move(machine *m, const code_word *at) {
  const peer_view self = own_view(m->item);
  move_shape shape = shape_of(m->item, m->pass, at);
  move described = move_of(m->item, m->pass, at->op, shape.bytes, m->space->ends);
  for (uint32_t row = 0; row < shape.rows; row++) {
    for (uint32_t i = 0; i < at->op.operands; i++) {
      bytecode_operand o = first_operand(at)[i].operand;
      const peer_view *owner = &m->space->peers[o.rank];
      uint64_t offset;
      m->space->ends[i] = resolve_operand(m->item, m->pass, owner->halves, o, shape, row, &offset);
      bind_buffer(&m->space->ends[i], o.rank == m->item->rank ? &self : owner, o, offset);
    }
    if (at->op.opcode == OPCODE_SEND)
      return enqueue(m, send_request(m->launch, m->item, m->space->ends, shape.bytes, shape.rows));
    if (m->p2p_op && m->p2p_op->list != NONE) {
      row_move rows = rows_of_p2p_op(&m->launch->rows, m->p2p_op, m->space->ends, shape.bytes);
      cpu_move_rows(m->space->math, &rows);
    } else if (!cpu_move(m->space->math, &described, &m->spin_wait)) {
      return false;
    }
  }
  for (const move_end *end = m->space->ends; shape.bytes && end < m->space->ends + at->op.sources; end++)
    if (end->packets) note_heard(m, end->peer);
  return true;
}

static bool run_operand(machine *m, opcode code, bytecode_operand o) {
  switch (code) {
  case OPCODE_POST: return post(m, o), true;
  case OPCODE_WAIT: return await_flag(m, o);
  case OPCODE_CREDIT: return m->item->partner != NONE || await_credit(m, o.rank);
  case OPCODE_NOTIFY:
    return enqueue(m, notify_request(m->launch, m->item, o.rank, flag_slot(m, o.rank, o), present_flag(m)));
  case OPCODE_DRAIN: return await_completed(m, m->requests_made, o.rank);
  default: return true;
  }
}

static bool run_instruction(machine *m, const code_word *at) {
  m->step = at->op.step;
  if (moves_data(at->op)) return run_move(m, at);
  for (const code_word *word = first_operand(at); word < next_instruction(at); word++)
    if (!run_operand(m, at->op.opcode, word->operand)) return false;
  return true;
}

static bool trace_lane(machine *m, const code_word *at) {
  trace_ring *ring = &m->launch->trace[m->block];
  trace_record held = {0};
  for (; at->op.opcode != OPCODE_END; at = next_instruction(at)) {
    uint64_t start = wall_clock_ns();
    if (!run_instruction(m, at)) break;
    if (at->op.opcode == OPCODE_CREDIT || at->op.opcode == OPCODE_SKIP) continue;
    move_shape shape = moves_data(at->op) ? shape_of(m->item, m->pass, at) : (move_shape){0};
    trace_record next = {start,
                         wall_clock_ns(),
                         shape.bytes * shape.rows,
                         m->item->program,
                         at->op.step,
                         (uint32_t)m->pass.number,
                         (uint16_t)m->item->partner,
                         at->op.opcode,
                         m->item->rank == SENDING_RANK,
                         SPAN_STEP};
    if (trace_extend(&held, &next)) continue;
    if (held.start) trace_write(ring, &held, m->launch->report, m->launch->timeout_ns);
    held = next;
  }
  if (held.start) trace_write(ring, &held, m->launch->report, m->launch->timeout_ns);
  return at->op.opcode == OPCODE_END;
}

bool run_lane(machine *m, uint32_t lane) {
  const code_word *at = m->item->code + (size_t)lane * m->item->lane_words;
  if (m->launch->trace) return trace_lane(m, at);
  for (; at->op.opcode != OPCODE_END; at = next_instruction(at))
    if (!run_instruction(m, at)) return false;
  return true;
}
