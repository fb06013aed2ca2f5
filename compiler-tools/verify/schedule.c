#include "compiler-tools/verify/scheduler.h"
#include "support/progress.h"

/* Whether a wait can pass. At a barrier, the round in which its lane has signalled must be complete. */
static bool counter_allows(const scheduler *scheduler, const step *step) {
  const counter *counter = &scheduler->plan->counters.at[step->counter];
  if (counter->parties)
    return scheduler->signals[step->counter] >= round_up(scheduler->lanes[step->lane].last_signal, counter->parties);
  return scheduler->waits[step->counter] < scheduler->signals[step->counter] + counter->initial;
}

/* The event that a lane's next step still needs, or NONE. Its conditions are numbered: first its edges, and then each
 * cell of each source. `met` remembers how many hold, so that none is looked at twice. */
static uint32_t obstacle(scheduler *scheduler, lane_state *lane_state) {
  const step *step = &scheduler->plan->steps.at[lane_state->step];
  uint32_t first_edge = scheduler->incoming.first[lane_state->step];
  uint32_t edges = scheduler->incoming.first[lane_state->step + 1] - first_edge;
  for (; lane_state->met < edges; lane_state->met++) {
    const edge *edge = &scheduler->incoming.at[first_edge + lane_state->met];
    if (edge->from == NONE) return NEVER;
    if (!scheduler->happened[edge->from]) return edge->from;
  }

  for (; lane_state->met < edges + step->sources * step->cells; lane_state->met++) {
    uint32_t source_cell = lane_state->met - edges;
    const operand *source = step_operand(scheduler->plan, step, source_cell / step->cells);
    uint32_t event = packet_event(scheduler, source, source_cell % step->cells);
    if (polls(step, source) && !scheduler->happened[event]) return event;
  }

  if (step->kind == STEP_WAIT && !counter_allows(scheduler, step))
    return scheduler->first_counter_event + step->counter;
  return NONE;
}

static void make_ready(scheduler *scheduler, uint32_t lane_index) {
  scheduler->ready[scheduler->ready_end++ % scheduler->plan->lanes.count] = lane_index;
}

/* Records an event, and wakes the lanes that sleep on it. */
static void announce(scheduler *scheduler, uint32_t event) {
  scheduler->happened[event] = true;
  for (uint32_t sleeper = scheduler->sleepers[event]; sleeper != NONE; sleeper = scheduler->lanes[sleeper].next_sleeper)
    make_ready(scheduler, sleeper);
  scheduler->sleepers[event] = NONE;
}

static void run_step(scheduler *scheduler, lane_state *lane_state) {
  const step *step = &scheduler->plan->steps.at[lane_state->step];
  announce(scheduler, lane_state->step);
  if (step->kind == STEP_WAIT) scheduler->waits[step->counter]++;
  if (step->kind == STEP_SIGNAL) {
    scheduler->signals[step->counter]++;
    lane_state->last_signal = scheduler->signals[step->counter];
    announce(scheduler, scheduler->first_counter_event + step->counter);
  }
  for (uint32_t i = step->sources; i < step_operand_count(step); i++) {
    const operand *operand = step_operand(scheduler->plan, step, i);
    if (operand->buffer != BUFFER_PACKETS) continue;
    for (uint32_t k = 0; k < step->cells; k++) announce(scheduler, packet_event(scheduler, operand, k));
  }

  lane_state->step = scheduler->following[lane_state->step];
  lane_state->met = 0;
  if (lane_state->step != NONE) make_ready(scheduler, step->lane);
}

static status prepare(scheduler *scheduler) {
  const plan *plan = scheduler->plan;
  TRY(plan_incoming_edges(&scheduler->memory, plan, &scheduler->incoming));
  TRY(cell_map_build(&scheduler->memory, plan, OUT_OF_PLACE, &scheduler->cells));
  scheduler->first_counter_event = plan->steps.count;
  scheduler->first_packet_event = scheduler->first_counter_event + plan->counters.count;
  size_t events = (size_t)scheduler->first_packet_event + scheduler->cells.count;

  TRY(ARENA_NEW(&scheduler->memory, scheduler->happened, events));
  TRY(ARENA_INDICES(&scheduler->memory, scheduler->sleepers, events));
  TRY(ARENA_NEW(&scheduler->memory, scheduler->following, plan->steps.count));
  TRY(ARENA_NEW(&scheduler->memory, scheduler->signals, plan->counters.count));
  TRY(ARENA_NEW(&scheduler->memory, scheduler->waits, plan->counters.count));
  TRY(ARENA_NEW(&scheduler->memory, scheduler->lanes, plan->lanes.count));
  TRY(ARENA_NEW(&scheduler->memory, scheduler->ready, plan->lanes.count));

  /* Chaining the steps from the last to the first leaves each lane at its first step. */
  for (uint32_t i = 0; i < plan->lanes.count; i++) scheduler->lanes[i].step = NONE;
  for (uint32_t index = plan->steps.count; index--;) {
    lane_state *lane_state = &scheduler->lanes[plan->steps.at[index].lane];
    scheduler->following[index] = lane_state->step;
    lane_state->step = index;
  }

  for (uint32_t i = 0; i < plan->lanes.count; i++)
    if (scheduler->lanes[i].step != NONE && !(scheduler->halted && scheduler->halted[i])) make_ready(scheduler, i);
  return OK;
}

static status run_all(scheduler *scheduler, uint32_t *order, uint32_t *runnable, diagnostics *out) {
  TRY(prepare(scheduler));

  uint32_t done = 0;
  while (scheduler->ready_first < scheduler->ready_end) {
    uint32_t index = scheduler->ready[scheduler->ready_first++ % scheduler->plan->lanes.count];
    lane_state *lane_state = &scheduler->lanes[index];
    lane_state->awaited = obstacle(scheduler, lane_state);
    if (lane_state->awaited == NONE) {
      progress_count("scheduling", done, scheduler->plan->steps.count);
      order[done++] = lane_state->step;
      run_step(scheduler, lane_state);
    } else if (lane_state->awaited != NEVER) {
      lane_state->next_sleeper = scheduler->sleepers[lane_state->awaited];
      scheduler->sleepers[lane_state->awaited] = index;
    }
  }
  *runnable = done;
  if (done == scheduler->plan->steps.count) return OK;

  for (uint32_t index = 0; index < scheduler->plan->steps.count; index++)
    if (!scheduler->happened[index]) order[done++] = index;
  return report_deadlocks(scheduler, out);
}

status schedule(const plan *plan, const bool *halted, uint32_t *order, uint32_t *runnable, diagnostics *out) {
  scheduler scheduler = {.plan = plan, .halted = halted};
  status result = run_all(&scheduler, order, runnable, out);
  arena_free(&scheduler.memory);
  return result;
}
