#include "compiler-tools/verify/counters.h"

/* The steps that use one counter, in the order of the schedule. */
typedef struct {
  index_vector signals, waits;
} counter_steps;

static status add_edge(plan *p, uint32_t signal, uint32_t wait, uint32_t calls_back, uint8_t weakness) {
  if (p->edges.count >= limit_of(LIMIT_VISITS))
    return FAIL(ERROR_LIMIT, "the waits pass the limit of %u edges", limit_of(LIMIT_VISITS));
  TRY(work_spend(1));

  if (p->steps.at[signal].relaxed || p->steps.at[wait].relaxed) weakness |= WEAK_UNFENCED;
  return VECTOR_PUSH(&p->memory, p->edges,
                     (edge){.from = signal, .to = wait, .calls_back = calls_back, .weakness = weakness});
}

/* Each lane's wait follows the signals of all other lanes in its round. No lane signals a round before all have
 * signalled the one before, so the signals stand round by round. */
static status add_barrier(plan *p, const counter *c, const counter_steps *steps) {
  uint32_t rounds = steps->signals.count / c->parties;
  for (uint32_t round = 0; round < rounds; round++) {
    const uint32_t *signals = &steps->signals.at[(size_t)round * c->parties];
    for (uint32_t own = 0; own < c->parties; own++) {
      uint32_t wait = signals[own] + 1; /* a barrier's wait is the step after its signal */
      for (uint32_t other = 0; other < c->parties; other++)
        if (other != own) TRY(add_edge(p, signals[other], wait, 0, 0));
    }
  }
  return OK;
}

static bool in_one_lane(const plan *p, const index_vector *steps) {
  VECTOR_EACH (index, *steps)
    if (p->steps.at[*index].lane != p->steps.at[steps->at[0]].lane) return false;
  return true;
}

/* Adds the edges of a shared counter that hold in every schedule. A lane's k-th wait, counted from 0, needs k + 1 -
 * initial signals. A given signal must be among them if all the others, less those that its own lane gives later, are
 * too few. `per_lane` is a count for each lane, which is zero before and after. */
static status add_certain_edges(plan *p, const counter *c, const counter_steps *steps, uint32_t *per_lane) {
  arena work = {0};
  uint32_t count = steps->signals.count;
  TRY(work_spend((uint64_t)count * steps->waits.count));

  uint32_t *later_in_lane;
  TRY(ARENA_NEW(&work, later_in_lane, count));
  for (uint32_t k = count; k--;) later_in_lane[k] = per_lane[p->steps.at[steps->signals.at[k]].lane]++;
  VECTOR_EACH (signal, steps->signals) per_lane[p->steps.at[*signal].lane] = 0;

  /* Only the first wait of a lane that needs a signal gets an edge; the lane's order does the rest. */
  status result = OK;
  VECTOR_EACH (wait, steps->waits) {
    uint32_t earlier_waits = per_lane[p->steps.at[*wait].lane]++;
    for (uint32_t k = 0; k < count && result == OK; k++) {
      uint32_t available_without = c->initial + count - 1 - later_in_lane[k];
      if (available_without == earlier_waits) result = add_edge(p, steps->signals.at[k], *wait, 0, 0);
    }
  }
  VECTOR_EACH (wait, steps->waits) per_lane[p->steps.at[*wait].lane] = 0;

  arena_free(&work);
  return result;
}

/* Pairs the k-th wait with the signal that ends it in this schedule. A counter's initial value lets the first waits
 * pass; from the second call on, they take the signals that an earlier call left over. */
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
