/* A stuck lane waits for a step of another. Following those waits ends in a cycle, at a wait that nothing ends, or at a
 * lane that is already explained. */
#include "compiler-tools/verify/scheduler.h"

enum { MAX_SHOWN = 64 };

/* Whether a barrier's signal is for a later round, because its lane already waits at that barrier. */
static bool is_for_later_round(const scheduler *r, uint32_t signal) {
  const plan *p = r->plan;
  const step *s = &p->steps.at[signal];
  uint32_t current = r->lanes[s->lane].step;
  return p->counters.at[s->counter].parties && current != signal && p->steps.at[current].kind == STEP_WAIT &&
         p->steps.at[current].counter == s->counter;
}

/* Finds, for each counter and packet, the first step that has yet to run and would bring that event about. */
static status find_causes(scheduler *r, uint32_t **causes) {
  const plan *p = r->plan;
  TRY(ARENA_INDICES(&r->memory, *causes, (size_t)p->counters.count + r->cells.count));

  for (uint32_t index = p->steps.count; index--;) {
    const step *s = &p->steps.at[index];
    if (r->happened[index]) continue;
    if (s->kind == STEP_SIGNAL && !is_for_later_round(r, index)) (*causes)[s->counter] = index;
    for (uint32_t i = s->sources; i < step_operand_count(s); i++) {
      const operand *written = step_operand(p, s, i);
      if (written->buffer != BUFFER_PACKETS) continue;
      for (uint32_t k = 0; k < s->cells; k++) (*causes)[packet_event(r, written, k) - r->first_counter_event] = index;
    }
  }
  return OK;
}

/* The step that would end a stuck lane's wait, or NONE if there is none. */
static uint32_t awaited_step(const scheduler *r, const uint32_t *causes, const lane_state *l) {
  if (l->awaited == NEVER) return NONE;
  return l->awaited < r->first_counter_event ? l->awaited : causes[l->awaited - r->first_counter_event];
}

static phrase step_name(const plan *p, uint32_t index) { return place_name(p->dialect, p->steps.at[index].place); }

static void report_dead_end(const scheduler *r, const lane_state *l, diagnostics *out) {
  const plan *p = r->plan;
  const step *s = &p->steps.at[l->step];
  phrase waiter = step_name(p, l->step);

  if (l->awaited == NEVER) {
    diagnostic *entry =
        report_error(out, FAULT_DEADLOCK, s->place, "%s waits for progress that is never published", waiter.text);
    add_help(out, entry, p->dialect->endless_wait_help);
  } else if (l->awaited < r->first_packet_event) {
    report_error(out, FAULT_DEADLOCK, s->place, "%s waits on %s", waiter.text, p->counters.at[s->counter].name);
  } else {
    uint32_t cell = l->awaited - r->first_packet_event - r->cells.ranks[step_rank(p, s)].first[BUFFER_PACKETS];
    report_error(out, FAULT_DEADLOCK, s->place, "%s polls %s, which nothing writes", waiter.text,
                 chunk_name(p, BUFFER_PACKETS, cell).text);
  }
}

/* What a lane waits for, in words that go before the name of the awaited step. */
static const char *awaited_thing(const scheduler *r, const lane_state *l) {
  if (l->awaited >= r->first_packet_event) return "the packets of ";
  if (l->awaited >= r->first_counter_event) return "the signal of ";
  const edge *unmet = &r->incoming.at[r->incoming.first[l->step] + l->met];
  return unmet->message ? "the message of " : "";
}

static phrase describe_wait(const scheduler *r, const lane_state *l, uint32_t awaited) {
  const plan *p = r->plan;
  phrase text =
      phrase_of("%s waits for %s%s", step_name(p, l->step).text, awaited_thing(r, l), step_name(p, awaited).text);
  uint32_t blocker = r->lanes[p->steps.at[awaited].lane].step;
  return blocker == awaited ? text : phrase_of("%s, which stands behind %s", text.text, step_name(p, blocker).text);
}

/* Reports the cycle of waits that leads from the lane `first` back to it. */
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

/* A halted lane never started, because of a fault that has been reported. */
static bool is_stuck(const scheduler *r, uint32_t lane_index) {
  return r->lanes[lane_index].step != NONE && !(r->halted && r->halted[lane_index]);
}

status report_deadlocks(scheduler *r, diagnostics *out) {
  const plan *p = r->plan;
  uint32_t *causes;
  uint32_t *reached_from; /* by lane, the lane whose walk came to it first */
  TRY(find_causes(r, &causes));
  TRY(ARENA_INDICES(&r->memory, reached_from, p->lanes.count));

  for (uint32_t start = 0; start < p->lanes.count; start++) {
    uint32_t at = start;
    while (is_stuck(r, at) && reached_from[at] == NONE) {
      reached_from[at] = start;
      uint32_t awaited = awaited_step(r, causes, &r->lanes[at]);
      if (awaited == NONE) {
        report_dead_end(r, &r->lanes[at], out);
        break;
      }
      at = p->steps.at[awaited].lane;
      if (reached_from[at] == start) report_cycle(r, causes, at, out);
    }
  }
  return OK;
}
