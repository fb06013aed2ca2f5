#include "compiler-tools/verify/counters.h"

typedef struct {
  index_vector signals, waits;
} counter_steps;

static status add_edge(plan *p, uint32_t signal, uint32_t wait, uint32_t calls_back, uint8_t weakness) {
  if (p->edges.count >= limit_of(LIMIT_VISITS))
    return FAIL(ERROR_LIMIT, "the waits pass the limit of %u edges", limit_of(LIMIT_VISITS));
  TRY(work_spend(1));
  if (p->steps.at[signal].relaxed || p->steps.at[wait].relaxed) weakness |= WEAK_UNFENCED;
  return VECTOR_PUSH(&p->memory, p->edges, (edge){signal, wait, calls_back, weakness, false});
}

/* No lane signals a round before all have signalled the last, so the signals stand round by round. */
static status add_barrier(plan *p, const counter *c, const counter_steps *steps) {
  for (uint32_t k = 0; k < steps->signals.count / c->parties * c->parties; k++) {
    uint32_t own = steps->signals.at[k];
    for (uint32_t other = k - k % c->parties, end = other + c->parties; other < end; other++)
      if (other != k) TRY(add_edge(p, steps->signals.at[other], own + 1, 0, 0));
  }
  return OK;
}

static bool in_one_lane(const plan *p, const index_vector *steps) {
  VECTOR_EACH (s, *steps)
    if (p->steps.at[*s].lane != p->steps.at[steps->at[0]].lane) return false;
  return true;
}

/* In every schedule, the k-th wait of a lane needs k + 1 - initial signals. A signal is among them if all the others,
 * less those that its own lane gives later, are too few. */
static status add_certain_edges(plan *p, const counter *c, const counter_steps *steps, uint32_t *per_lane) {
  arena work = {0};
  uint32_t count = steps->signals.count, *later;
  TRY(work_spend((uint64_t)count * steps->waits.count));
  TRY(ARENA_NEW(&work, later, count));
  for (uint32_t k = count; k--;) later[k] = per_lane[p->steps.at[steps->signals.at[k]].lane]++;
  VECTOR_EACH (s, steps->signals) per_lane[p->steps.at[*s].lane] = 0;
  status result = OK;
  VECTOR_EACH (wait, steps->waits) {
    uint32_t earlier = per_lane[p->steps.at[*wait].lane]++;
    for (uint32_t k = 0; k < count && result == OK; k++)
      if (count - 1 - later[k] + c->initial == earlier) result = add_edge(p, steps->signals.at[k], *wait, 0, 0);
  }
  VECTOR_EACH (wait, steps->waits) per_lane[p->steps.at[*wait].lane] = 0;
  arena_free(&work);
  return result;
}

static status add_pairs(plan *p, const counter *c, const counter_steps *steps, uint32_t *per_lane) {
  uint64_t count = steps->signals.count;
  bool shared = !in_one_lane(p, &steps->signals) || !in_one_lane(p, &steps->waits);
  for (uint64_t k = 0; count && k < steps->waits.count; k++) {
    uint64_t calls_back = divide_up(minus_or_zero(c->initial, k), count);
    uint32_t signal = steps->signals.at[k + calls_back * count - c->initial];
    TRY(add_edge(p, signal, steps->waits.at[k], (uint32_t)calls_back, shared ? WEAK_SHARED : 0));
  }
  return shared && count * count <= limit_of(LIMIT_VISITS) ? add_certain_edges(p, c, steps, per_lane) : OK;
}

status counters_to_edges(arena *work, plan *p, const uint32_t *order, uint32_t count) {
  counter_steps *steps;
  uint32_t *per_lane;
  TRY(ARENA_NEW(work, steps, p->counters.count));
  TRY(ARENA_NEW(work, per_lane, p->lanes.count));
  for (uint32_t i = 0; i < count; i++) {
    const step *s = &p->steps.at[order[i]];
    if (s->kind == STEP_SIGNAL) TRY(VECTOR_PUSH(work, steps[s->counter].signals, order[i]));
    if (s->kind == STEP_WAIT) TRY(VECTOR_PUSH(work, steps[s->counter].waits, order[i]));
  }
  for (uint32_t i = 0; i < p->counters.count; i++) {
    const counter *c = &p->counters.at[i];
    TRY(c->parties ? add_barrier(p, c, &steps[i]) : add_pairs(p, c, &steps[i], per_lane));
  }
  return OK;
}
