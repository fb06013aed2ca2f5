#include "compiler-tools/verify/scheduler.h"
#include "support/progress.h"

/* Whether a wait can pass. At a barrier, the round in which its lane has signalled must be complete. */
static bool counter_allows(const scheduler *r, const step *s) {
  const counter *c = &r->plan->counters.at[s->counter];
  if (c->parties) return r->signals[s->counter] >= round_up(r->lanes[s->lane].last_signal, c->parties);
  return r->waits[s->counter] < r->signals[s->counter] + c->initial;
}

/* The event that a lane's next step still needs, or NONE. Its conditions are numbered: first its edges, and then each
 * cell of each source. `met` remembers how many hold, so that none is looked at twice. */
static uint32_t obstacle(scheduler *r, lane_state *l) {
  const step *s = &r->plan->steps.at[l->step];
  uint32_t first_edge = r->incoming.first[l->step];
  uint32_t edges = r->incoming.first[l->step + 1] - first_edge;
  for (; l->met < edges; l->met++) {
    const edge *e = &r->incoming.at[first_edge + l->met];
    if (e->from == NONE) return NEVER;
    if (!r->happened[e->from]) return e->from;
  }

  for (; l->met < edges + s->sources * s->cells; l->met++) {
    uint32_t source_cell = l->met - edges;
    const operand *source = step_operand(r->plan, s, source_cell / s->cells);
    uint32_t event = packet_event(r, source, source_cell % s->cells);
    if (polls(s, source) && !r->happened[event]) return event;
  }

  if (s->kind == STEP_WAIT && !counter_allows(r, s)) return r->first_counter_event + s->counter;
  return NONE;
}

static void make_ready(scheduler *r, uint32_t lane_index) {
  r->ready[r->ready_end++ % r->plan->lanes.count] = lane_index;
}

/* Records an event, and wakes the lanes that sleep on it. */
static void announce(scheduler *r, uint32_t event) {
  r->happened[event] = true;
  for (uint32_t sleeper = r->sleepers[event]; sleeper != NONE; sleeper = r->lanes[sleeper].next_sleeper)
    make_ready(r, sleeper);
  r->sleepers[event] = NONE;
}

static void run_step(scheduler *r, lane_state *l) {
  const step *s = &r->plan->steps.at[l->step];
  announce(r, l->step);
  if (s->kind == STEP_WAIT) r->waits[s->counter]++;
  if (s->kind == STEP_SIGNAL) {
    r->signals[s->counter]++;
    l->last_signal = r->signals[s->counter];
    announce(r, r->first_counter_event + s->counter);
  }
  for (uint32_t i = s->sources; i < step_operand_count(s); i++) {
    const operand *o = step_operand(r->plan, s, i);
    if (o->buffer != BUFFER_PACKETS) continue;
    for (uint32_t k = 0; k < s->cells; k++) announce(r, packet_event(r, o, k));
  }

  l->step = r->following[l->step];
  l->met = 0;
  if (l->step != NONE) make_ready(r, s->lane);
}

static status prepare(scheduler *r) {
  const plan *p = r->plan;
  TRY(plan_incoming_edges(&r->memory, p, &r->incoming));
  TRY(cell_map_build(&r->memory, p, OUT_OF_PLACE, &r->cells));
  r->first_counter_event = p->steps.count;
  r->first_packet_event = r->first_counter_event + p->counters.count;
  size_t events = (size_t)r->first_packet_event + r->cells.count;

  TRY(ARENA_NEW(&r->memory, r->happened, events));
  TRY(ARENA_INDICES(&r->memory, r->sleepers, events));
  TRY(ARENA_NEW(&r->memory, r->following, p->steps.count));
  TRY(ARENA_NEW(&r->memory, r->signals, p->counters.count));
  TRY(ARENA_NEW(&r->memory, r->waits, p->counters.count));
  TRY(ARENA_NEW(&r->memory, r->lanes, p->lanes.count));
  TRY(ARENA_NEW(&r->memory, r->ready, p->lanes.count));

  /* Chaining the steps from the last to the first leaves each lane at its first step. */
  for (uint32_t i = 0; i < p->lanes.count; i++) r->lanes[i].step = NONE;
  for (uint32_t index = p->steps.count; index--;) {
    lane_state *l = &r->lanes[p->steps.at[index].lane];
    r->following[index] = l->step;
    l->step = index;
  }

  for (uint32_t i = 0; i < p->lanes.count; i++)
    if (r->lanes[i].step != NONE && !(r->halted && r->halted[i])) make_ready(r, i);
  return OK;
}

static status run_all(scheduler *r, uint32_t *order, uint32_t *runnable, diagnostics *out) {
  TRY(prepare(r));

  uint32_t done = 0;
  while (r->ready_first < r->ready_end) {
    uint32_t index = r->ready[r->ready_first++ % r->plan->lanes.count];
    lane_state *l = &r->lanes[index];
    l->awaited = obstacle(r, l);
    if (l->awaited == NONE) {
      progress_count("scheduling", done, r->plan->steps.count);
      order[done++] = l->step;
      run_step(r, l);
    } else if (l->awaited != NEVER) {
      l->next_sleeper = r->sleepers[l->awaited];
      r->sleepers[l->awaited] = index;
    }
  }
  *runnable = done;
  if (done == r->plan->steps.count) return OK;

  for (uint32_t index = 0; index < r->plan->steps.count; index++)
    if (!r->happened[index]) order[done++] = index;
  return report_deadlocks(r, out);
}

status schedule(const plan *p, const bool *halted, uint32_t *order, uint32_t *runnable, diagnostics *out) {
  scheduler r = {.plan = p, .halted = halted};
  status result = run_all(&r, order, runnable, out);
  arena_free(&r.memory);
  return result;
}
