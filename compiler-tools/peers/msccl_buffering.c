/* Runs a plan with the few slots that MSCCL gives a link. A step goes in pieces of as many chunks as fit a slot, at
 * least one, and a piece needs its message and a free slot at the same moment. */
#include <inttypes.h>
#include <string.h>

#include "compiler-tools/peers/rules.h"
#include "support/parse.h"

typedef struct {
  uint32_t next, moved; /* its place among the lanes' steps, and the chunks of that step which are done */
} lane_state;

typedef struct {
  const plan *plan;
  lane_steps steps;
  incoming_edges waits;
  uint32_t slots, slot_chunks;
  lane_state *lanes;
  bool *done;
  uint32_t *filled; /* by link */
} machine;

static uint32_t *link_of(const machine *m, const step *s, bool sends) {
  for (uint32_t i = sends ? s->sources : 0; i < (sends ? step_operand_count(s) : s->sources); i++)
    if (step_operand(m->plan, s, i)->buffer == BUFFER_MESSAGES)
      return &m->filled[step_operand(m->plan, s, i)->link - 1];
  return NULL;
}

static bool run_piece(machine *m, uint32_t lane_index) {
  lane_state *l = &m->lanes[lane_index];
  if (l->next == m->steps.first[lane_index + 1]) return false;
  uint32_t index = m->steps.at[l->next];
  const step *s = &m->plan->steps.at[index];
  for (uint32_t i = m->waits.first[index]; i < m->waits.first[index + 1]; i++)
    if (!m->waits.at[i].message && !m->done[m->waits.at[i].from]) return false;
  uint32_t *in = link_of(m, s, false), *out = link_of(m, s, true);
  if ((in && !*in) || (out && *out == m->slots)) return false;
  if (in) --*in;
  if (out) ++*out;
  m->done[index] = (l->moved += m->slot_chunks) >= s->cells;
  if (m->done[index]) *l = (lane_state){l->next + 1, 0};
  return true;
}

/* A step that waits for a slot for ever, or NULL. */
static const step *find_stuck(machine *m, uint32_t slot_chunks) {
  const plan *p = m->plan;
  m->slot_chunks = slot_chunks;
  memset(m->done, 0, p->steps.count);
  memset(m->filled, 0, p->links.count * sizeof *m->filled);
  for (uint32_t l = 0; l < p->lanes.count; l++) m->lanes[l] = (lane_state){m->steps.first[l], 0};
  for (bool moves = true; moves;) {
    moves = false;
    for (uint32_t l = 0; l < p->lanes.count; l++)
      while (run_piece(m, l)) moves = true;
  }
  for (uint32_t l = 0; l < p->lanes.count; l++) {
    const step *s = m->lanes[l].next < m->steps.first[l + 1] ? &p->steps.at[m->steps.at[m->lanes[l].next]] : NULL;
    if (s && link_of(m, s, true) && *link_of(m, s, true) == m->slots) return s;
  }
  return NULL;
}

status check_msccl_buffering(peer_check *c, const char *protocol_name, uint64_t chunks, uint64_t most_bytes) {
  const plan *p = &c->checked->plan;
  bool is_simple = same_name(protocol_name, "Simple");
  uint64_t slot_bytes = is_simple ? 2 << 20 : same_name(protocol_name, "LL") ? 32 << 10 : 560 << 10;
  machine m = {.plan = p, .slots = is_simple ? 2 : 8};
  TRY(plan_lane_steps(&c->memory, p, &m.steps));
  TRY(plan_incoming_edges(&c->memory, p, &m.waits));
  TRY(ARENA_NEW(&c->memory, m.lanes, p->lanes.count));
  TRY(ARENA_NEW(&c->memory, m.done, p->steps.count));
  TRY(ARENA_NEW(&c->memory, m.filled, p->links.count));
  uint32_t hangs = (uint32_t)max_u64(slot_bytes / max_u64(most_bytes / chunks, 1), 1), runs = (uint32_t)slot_bytes + 1;
  const step *stuck = find_stuck(&m, hangs);
  if (!stuck) return OK;
  for (uint32_t middle; (middle = hangs + (runs - hangs) / 2) > hangs;)
    *(find_stuck(&m, middle) ? &hangs : &runs) = middle;
  uint64_t safe_bytes = slot_bytes / runs * chunks;
  diagnostic *entry =
      refuse(c, stuck->place, "gives a link %u slots of %" PRIu64 " KiB, so %s would wait for ever %s", m.slots,
             slot_bytes >> 10, place_name(p->dialect, stuck->place).text,
             safe_bytes ? phrase_of("in calls above %" PRIu64 " bytes", safe_bytes).text : "at any size");
  add_help(c->out, entry,
           safe_bytes ? "lower maxBytes, or receive in a tb that does not send first"
                      : "receive in a tb that does not send first");
  return OK;
}
