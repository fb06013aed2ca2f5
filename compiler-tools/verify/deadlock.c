/* A stuck lane waits for a step of another. Following those waits ends in a cycle, at a wait that nothing ends, or at a
 * lane that is already explained. */
#include "compiler-tools/verify/scheduler.h"

enum { MAX_SHOWN = 64 };

/* Whether a barrier's signal is for a later round, because its lane already waits at that barrier. */
static bool is_for_later_round(const scheduler *scheduler, uint32_t signal) {
  const plan *plan = scheduler->plan;
  const step *step = &plan->steps.at[signal];
  uint32_t current = scheduler->lanes[step->lane].step;
  return plan->counters.at[step->counter].parties && current != signal && plan->steps.at[current].kind == STEP_WAIT &&
         plan->steps.at[current].counter == step->counter;
}

/* Finds, for each counter and packet, the first step that has yet to run and would bring that event about. */
static status find_causes(scheduler *scheduler, uint32_t **causes) {
  const plan *plan = scheduler->plan;
  TRY(ARENA_INDICES(&scheduler->memory, *causes, (size_t)plan->counters.count + scheduler->cells.count));

  for (uint32_t index = plan->steps.count; index--;) {
    const step *step = &plan->steps.at[index];
    if (scheduler->happened[index]) continue;
    if (step->kind == STEP_SIGNAL && !is_for_later_round(scheduler, index)) (*causes)[step->counter] = index;
    for (uint32_t i = step->sources; i < step_operand_count(step); i++) {
      const operand *written = step_operand(plan, step, i);
      if (written->buffer != BUFFER_PACKETS) continue;
      for (uint32_t k = 0; k < step->cells; k++)
        (*causes)[packet_event(scheduler, written, k) - scheduler->first_counter_event] = index;
    }
  }
  return OK;
}

/* The step that would end a stuck lane's wait, or NONE if there is none. */
static uint32_t awaited_step(const scheduler *scheduler, const uint32_t *causes, const lane_state *lane_state) {
  if (lane_state->awaited == NEVER) return NONE;
  return lane_state->awaited < scheduler->first_counter_event
             ? lane_state->awaited
             : causes[lane_state->awaited - scheduler->first_counter_event];
}

static phrase step_name(const plan *plan, uint32_t index) {
  return place_name(plan->dialect, plan->steps.at[index].place);
}

static void report_dead_end(const scheduler *scheduler, const lane_state *lane_state, diagnostics *out) {
  const plan *plan = scheduler->plan;
  const step *step = &plan->steps.at[lane_state->step];
  phrase waiter = step_name(plan, lane_state->step);

  if (lane_state->awaited == NEVER) {
    diagnostic *entry =
        report_error(out, FAULT_DEADLOCK, step->place, "%s waits for progress that is never published", waiter.text);
    add_help(out, entry, plan->dialect->endless_wait_help);
  } else if (lane_state->awaited < scheduler->first_packet_event) {
    report_error(out, FAULT_DEADLOCK, step->place, "%s waits on %s", waiter.text,
                 plan->counters.at[step->counter].name);
  } else {
    uint32_t cell = lane_state->awaited - scheduler->first_packet_event -
                    scheduler->cells.ranks[step_rank(plan, step)].first[BUFFER_PACKETS];
    report_error(out, FAULT_DEADLOCK, step->place, "%s polls %s, which nothing writes", waiter.text,
                 chunk_name(plan, BUFFER_PACKETS, cell).text);
  }
}

/* What a lane waits for, in words that go before the name of the awaited step. */
static const char *awaited_thing(const scheduler *scheduler, const lane_state *lane_state) {
  if (lane_state->awaited >= scheduler->first_packet_event) return "the packets of ";
  if (lane_state->awaited >= scheduler->first_counter_event) return "the signal of ";
  const edge *unmet = &scheduler->incoming.at[scheduler->incoming.first[lane_state->step] + lane_state->met];
  return unmet->message ? "the message of " : "";
}

static phrase describe_wait(const scheduler *scheduler, const lane_state *lane_state, uint32_t awaited) {
  const plan *plan = scheduler->plan;
  phrase text = phrase_of("%s waits for %s%s", step_name(plan, lane_state->step).text,
                          awaited_thing(scheduler, lane_state), step_name(plan, awaited).text);
  uint32_t blocker = scheduler->lanes[plan->steps.at[awaited].lane].step;
  return blocker == awaited ? text : phrase_of("%s, which stands behind %s", text.text, step_name(plan, blocker).text);
}

/* Reports the cycle of waits that leads from the lane `first` back to it. */
static void report_cycle(const scheduler *scheduler, const uint32_t *causes, uint32_t first, diagnostics *out) {
  const plan *plan = scheduler->plan;
  diagnostic *entry = report_error(out, FAULT_DEADLOCK, plan->steps.at[scheduler->lanes[first].step].place,
                                   "%s is in a cycle of waits", step_name(plan, scheduler->lanes[first].step).text);

  uint32_t length = 0;
  for (uint32_t at = first; !length || at != first; length++) {
    const lane_state *lane_state = &scheduler->lanes[at];
    uint32_t awaited = awaited_step(scheduler, causes, lane_state);
    if (length < MAX_SHOWN)
      add_remark(out, entry, plan->steps.at[lane_state->step].place,
                 describe_wait(scheduler, lane_state, awaited).text);
    at = plan->steps.at[awaited].lane;
  }

  if (length > MAX_SHOWN)
    add_remark(out, entry, NOWHERE, phrase_of("and %u more waits close the cycle", length - MAX_SHOWN).text);
  add_help(out, entry, "move one of the awaited steps ahead of the wait that holds it up, or drop that wait");
}

/* A halted lane never started, because of a fault that has been reported. */
static bool is_stuck(const scheduler *scheduler, uint32_t lane_index) {
  return scheduler->lanes[lane_index].step != NONE && !(scheduler->halted && scheduler->halted[lane_index]);
}

status report_deadlocks(scheduler *scheduler, diagnostics *out) {
  const plan *plan = scheduler->plan;
  uint32_t *causes;
  uint32_t *reached_from; /* by lane, the lane whose walk came to it first */
  TRY(find_causes(scheduler, &causes));
  TRY(ARENA_INDICES(&scheduler->memory, reached_from, plan->lanes.count));

  for (uint32_t start = 0; start < plan->lanes.count; start++) {
    uint32_t at = start;
    while (is_stuck(scheduler, at) && reached_from[at] == NONE) {
      reached_from[at] = start;
      uint32_t awaited = awaited_step(scheduler, causes, &scheduler->lanes[at]);
      if (awaited == NONE) {
        report_dead_end(scheduler, &scheduler->lanes[at], out);
        break;
      }
      at = plan->steps.at[awaited].lane;
      if (reached_from[at] == start) report_cycle(scheduler, causes, at, out);
    }
  }
  return OK;
}
