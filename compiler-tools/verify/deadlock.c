/* A stuck lane waits for a step of another. Following those waits ends in a cycle, at a wait that nothing ends, or at a
 * lane that is already explained. */
#include "compiler-tools/verify/scheduler.h"

enum { MAX_SHOWN = 64 };

/* Finds, for each counter and packet, a step that has yet to run and would bring it about. */
static status find_causes(scheduler *r, uint32_t **causes) {
  const plan *p = r->plan;
  TRY(ARENA_INDICES(&r->memory, *causes, (size_t)p->counters.count + r->cells.count));
  for (uint32_t index = p->steps.count; index--;) {
    const step *s = &p->steps.at[index];
    if (r->happened[index]) continue;
    /* A barrier lacks a lane that has not reached it, and not the next round of one that waits there. */
    uint32_t at = r->lanes[s->lane].step;
    bool has_arrived = s->kind == STEP_SIGNAL && p->counters.at[s->counter].parties && at != index &&
                       p->steps.at[at].kind == STEP_WAIT && p->steps.at[at].counter == s->counter;
    if (s->kind == STEP_SIGNAL && !has_arrived) (*causes)[s->counter] = index;
    for (uint32_t i = s->sources; i < step_operand_count(s); i++)
      for (uint32_t k = 0; step_operand(p, s, i)->buffer == BUFFER_PACKETS && k < s->cells; k++)
        (*causes)[packet_event(r, step_operand(p, s, i), k) - r->first_counter_event] = index;
  }
  return OK;
}

static uint32_t awaited_step(const scheduler *r, const uint32_t *causes, const lane_state *l) {
  if (l->awaited == NEVER) return NONE;
  return l->awaited < r->first_counter_event ? l->awaited : causes[l->awaited - r->first_counter_event];
}

static phrase step_name(const plan *p, uint32_t index) { return place_name(p->dialect, p->steps.at[index].place); }

static void report_dead_end(const scheduler *r, const lane_state *l, diagnostics *out) {
  const plan *p = r->plan;
  const step *s = &p->steps.at[l->step];
  phrase waiter = step_name(p, l->step);
  uint32_t cell = l->awaited - r->first_packet_event - r->cells.ranks[step_rank(p, s)].first[BUFFER_PACKETS];
  if (l->awaited == NEVER)
    add_help(out,
             report_error(out, FAULT_DEADLOCK, s->place, "%s waits for progress that is never published", waiter.text),
             p->dialect->endless_wait_help);
  else if (l->awaited < r->first_packet_event)
    report_error(out, FAULT_DEADLOCK, s->place, "%s waits on %s", waiter.text, p->counters.at[s->counter].name);
  else
    report_error(out, FAULT_DEADLOCK, s->place, "%s polls %s, which nothing writes", waiter.text,
                 chunk_name(p, BUFFER_PACKETS, cell).text);
}

static phrase describe_wait(const scheduler *r, const lane_state *l, uint32_t awaited) {
  const plan *p = r->plan;
  bool by_edge = l->awaited < r->first_counter_event;
  const char *what = by_edge ? r->incoming.at[r->incoming.first[l->step] + l->met].message ? "the message of " : ""
                     : l->awaited < r->first_packet_event ? "the signal of "
                                                          : "the packets of ";
  phrase text = phrase_of("%s waits for %s%s", step_name(p, l->step).text, what, step_name(p, awaited).text);
  uint32_t blocker = r->lanes[p->steps.at[awaited].lane].step;
  return blocker == awaited ? text : phrase_of("%s, which stands behind %s", text.text, step_name(p, blocker).text);
}

static void report_cycle(const scheduler *r, const uint32_t *causes, uint32_t first, diagnostics *out) {
  const plan *p = r->plan;
  diagnostic *entry = report_error(out, FAULT_DEADLOCK, p->steps.at[r->lanes[first].step].place,
                                   "%s is in a cycle of waits", step_name(p, r->lanes[first].step).text);
  uint32_t length = 0;
  for (uint32_t at = first; !length || at != first; length++) {
    const lane_state *l = &r->lanes[at];
    uint32_t awaited = awaited_step(r, causes, l);
    if (length < MAX_SHOWN) add_remark(out, entry, p->steps.at[l->step].place, describe_wait(r, l, awaited).text);
    at = p->steps.at[awaited].lane;
  }
  if (length > MAX_SHOWN)
    add_remark(out, entry, NOWHERE, phrase_of("and %u more waits close the cycle", length - MAX_SHOWN).text);
  add_help(out, entry, "move one of the awaited steps ahead of the wait that holds it up, or drop that wait");
}

status report_deadlocks(scheduler *r, diagnostics *out) {
  const plan *p = r->plan;
  uint32_t *causes, *walks;
  TRY(find_causes(r, &causes));
  TRY(ARENA_INDICES(&r->memory, walks, p->lanes.count));
  for (uint32_t start = 0; start < p->lanes.count; start++) {
    for (uint32_t at = start; r->lanes[at].step != NONE && walks[at] == NONE && !(r->halted && r->halted[at]);) {
      uint32_t awaited = awaited_step(r, causes, &r->lanes[at]);
      walks[at] = start;
      if (awaited == NONE) {
        report_dead_end(r, &r->lanes[at], out);
        break;
      }
      at = p->steps.at[awaited].lane;
      if (walks[at] == start) report_cycle(r, causes, at, out);
    }
  }
  return OK;
}
