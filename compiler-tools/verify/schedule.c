#include "compiler-tools/verify/schedule.h"

#include "compiler-tools/verify/cells.h"

typedef struct {
  uint32_t step;    /* the next to run, or NONE */
  uint32_t met;     /* so many of its conditions are known to hold */
  uint32_t awaited; /* the event that it sleeps on */
  uint32_t next_sleeper;
  uint32_t last_signal; /* the number of its latest signal among those of that counter */
} lane_state;

/* Events are numbered: a step is done, then a counter grows, then a packet is written. */
typedef struct {
  arena memory;
  const plan *plan;
  incoming_edges incoming;
  cell_map cells;
  uint32_t first_counter_event, first_packet_event;
  bool *happened;
  uint32_t *sleepers; /* by event, the head of a list of lanes */
  uint32_t *following;
  uint32_t *signals, *waits;
  lane_state *lanes;
  uint32_t *ready; /* a ring of lanes */
  uint64_t ready_first, ready_end;
} scheduler;

static const uint32_t NEVER = NONE - 1;

static uint32_t packet_event(const scheduler *r, const operand *o, uint32_t offset) {
  return r->first_packet_event + cell_of(&r->cells, o) + offset;
}

static bool counter_allows(const scheduler *r, const step *s) {
  const counter *c = &r->plan->counters.at[s->counter];
  if (c->parties) return r->signals[s->counter] >= round_up(r->lanes[s->lane].last_signal, c->parties);
  return r->waits[s->counter] < r->signals[s->counter] + c->initial;
}

/* The event that a lane's step still needs, or NONE. */
static uint32_t obstacle(scheduler *r, lane_state *l) {
  const step *s = &r->plan->steps.at[l->step];
  uint32_t first = r->incoming.first[l->step], edges = r->incoming.first[l->step + 1] - first;
  for (; l->met < edges; l->met++) {
    const edge *e = &r->incoming.at[first + l->met];
    if (e->from == NONE) return NEVER;
    if (!r->happened[e->from]) return e->from;
  }
  for (; l->met < edges + s->sources * s->cells; l->met++) {
    const operand *source = step_operand(r->plan, s, (l->met - edges) / s->cells);
    uint32_t event = packet_event(r, source, (l->met - edges) % s->cells);
    if (polls(s, source) && !r->happened[event]) return event;
  }
  return s->kind == STEP_WAIT && !counter_allows(r, s) ? r->first_counter_event + s->counter : NONE;
}

static void make_ready(scheduler *r, uint32_t lane_index) {
  r->ready[r->ready_end++ % r->plan->lanes.count] = lane_index;
}

static void announce(scheduler *r, uint32_t event) {
  r->happened[event] = true;
  for (uint32_t l = r->sleepers[event]; l != NONE; l = r->lanes[l].next_sleeper) make_ready(r, l);
  r->sleepers[event] = NONE;
}

static void run_step(scheduler *r, lane_state *l) {
  const step *s = &r->plan->steps.at[l->step];
  announce(r, l->step);
  if (s->kind == STEP_WAIT) r->waits[s->counter]++;
  if (s->kind == STEP_SIGNAL) {
    l->last_signal = ++r->signals[s->counter];
    announce(r, r->first_counter_event + s->counter);
  }
  for (uint32_t i = s->sources; i < step_operand_count(s); i++) {
    const operand *o = step_operand(r->plan, s, i);
    for (uint32_t k = 0; o->buffer == BUFFER_PACKETS && k < s->cells; k++) announce(r, packet_event(r, o, k));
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
  for (uint32_t l = 0; l < p->lanes.count; l++) r->lanes[l].step = NONE;
  for (uint32_t s = p->steps.count; s--;) {
    r->following[s] = r->lanes[p->steps.at[s].lane].step;
    r->lanes[p->steps.at[s].lane].step = s;
  }
  for (uint32_t l = 0; l < p->lanes.count; l++)
    if (r->lanes[l].step != NONE) make_ready(r, l);
  return OK;
}

static bool causes(const scheduler *r, const step *s, uint32_t event) {
  if (event < r->first_packet_event) return s->kind == STEP_SIGNAL && s->counter == event - r->first_counter_event;
  for (uint32_t i = s->sources; i < step_operand_count(s); i++)
    if (event - packet_event(r, step_operand(r->plan, s, i), 0) < s->cells) return true;
  return false;
}

/* A step that has yet to run and would end a stuck lane's wait, or NONE. */
static uint32_t awaited_step(const scheduler *r, const lane_state *l) {
  if (l->awaited == NEVER) return NONE;
  if (l->awaited < r->first_counter_event) return l->awaited;
  for (uint32_t s = 0; s < r->plan->steps.count; s++)
    if (!r->happened[s] && causes(r, &r->plan->steps.at[s], l->awaited)) return s;
  return NONE;
}

static phrase describe_wait(const scheduler *r, const lane_state *l, uint32_t awaited) {
  const plan *p = r->plan;
  const step *s = &p->steps.at[l->step];
  phrase waiter = place_name(p->dialect, s->place);
  if (awaited != NONE)
    return phrase_of("%s waits for %s", waiter.text, place_name(p->dialect, p->steps.at[awaited].place).text);
  if (l->awaited == NEVER) return phrase_of("%s waits for progress that is never published", waiter.text);
  if (l->awaited < r->first_packet_event)
    return phrase_of("%s waits on %s", waiter.text, p->counters.at[s->counter].name);
  uint32_t cell = l->awaited - r->first_packet_event - r->cells.ranks[step_rank(p, s)].first[BUFFER_PACKETS];
  return phrase_of("%s polls %s, which nothing writes", waiter.text, chunk_name(p, BUFFER_PACKETS, cell).text);
}

/* Follows the waits from a stuck lane until they end or close a cycle, and reports that end or that cycle. */
static status report_deadlock(scheduler *r, diagnostics *out) {
  enum { MOST_FOLLOWED = 256, MOST_SHOWN = 16 };
  const plan *p = r->plan;
  uint32_t *awaited, at = 0;
  TRY(ARENA_INDICES(&r->memory, awaited, p->lanes.count));
  while (r->lanes[at].step == NONE) at++;
  for (uint32_t hops = 0; awaited[at] == NONE && hops < MOST_FOLLOWED; hops++) {
    awaited[at] = awaited_step(r, &r->lanes[at]);
    if (awaited[at] == NONE) break;
    at = p->steps.at[awaited[at]].lane;
  }
  const lane_state *l = &r->lanes[at];
  place where = p->steps.at[l->step].place;
  if (awaited[at] == NONE) {
    diagnostic *entry = report_error(out, FAULT_DEADLOCK, where, "%s", describe_wait(r, l, awaited_step(r, l)).text);
    if (l->awaited == NEVER) add_help(out, entry, p->dialect->endless_wait_help);
    return OK;
  }
  diagnostic *entry =
      report_error(out, FAULT_DEADLOCK, where, "%s is in a cycle of waits", place_name(p->dialect, where).text);
  for (uint32_t shown = 0, first = at; shown < MOST_SHOWN && (!shown || at != first); shown++) {
    add_remark(out, entry, p->steps.at[r->lanes[at].step].place, describe_wait(r, &r->lanes[at], awaited[at]).text);
    at = p->steps.at[awaited[at]].lane;
  }
  return OK;
}

static status run_all(scheduler *r, uint32_t *order, diagnostics *out) {
  TRY(prepare(r));
  uint32_t done = 0;
  while (r->ready_first < r->ready_end) {
    uint32_t index = r->ready[r->ready_first++ % r->plan->lanes.count];
    lane_state *l = &r->lanes[index];
    l->awaited = obstacle(r, l);
    if (l->awaited == NONE) {
      order[done++] = l->step;
      run_step(r, l);
    } else if (l->awaited != NEVER) {
      l->next_sleeper = r->sleepers[l->awaited];
      r->sleepers[l->awaited] = index;
    }
  }
  return done == r->plan->steps.count ? OK : report_deadlock(r, out);
}

status schedule(const plan *p, uint32_t *order, diagnostics *out) {
  scheduler r = {.plan = p};
  status result = run_all(&r, order, out);
  arena_free(&r.memory);
  return result;
}
