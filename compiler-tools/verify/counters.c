#include "compiler-tools/verify/counters.h"

/* The steps that use one counter, in the order of the schedule. */
typedef struct {
  index_vector signals, waits;
} counter_steps;

static status add_edge(plan *plan, uint32_t signal, uint32_t wait, uint32_t calls_back, uint8_t weakness) {
  if (plan->edges.count >= limit_of(LIMIT_VISITS))
    return FAIL(ERROR_LIMIT, "the waits pass the limit of %u edges", limit_of(LIMIT_VISITS));
  TRY(work_spend(1));

  if (plan->steps.at[signal].relaxed || plan->steps.at[wait].relaxed) weakness |= WEAK_UNFENCED;
  return VECTOR_PUSH(&plan->memory, plan->edges,
                     (edge){.from = signal, .to = wait, .calls_back = calls_back, .weakness = weakness});
}

/* Each lane's wait follows the signals of all other lanes in its round. No lane signals a round before all have
 * signalled the one before, so the signals stand round by round. */
static status add_barrier(plan *plan, const counter *counter, const counter_steps *steps) {
  uint32_t rounds = steps->signals.count / counter->parties;
  for (uint32_t round = 0; round < rounds; round++) {
    const uint32_t *signals = &steps->signals.at[(size_t)round * counter->parties];
    for (uint32_t own = 0; own < counter->parties; own++) {
      uint32_t wait = signals[own] + 1; /* a barrier's wait is the step after its signal */
      for (uint32_t other = 0; other < counter->parties; other++)
        if (other != own) TRY(add_edge(plan, signals[other], wait, 0, 0));
    }
  }
  return OK;
}

static bool in_one_lane(const plan *plan, const index_vector *steps) {
  VECTOR_EACH (index, *steps)
    if (plan->steps.at[*index].lane != plan->steps.at[steps->at[0]].lane) return false;
  return true;
}

/* Adds the edges of a shared counter that hold in every schedule. A lane's k-th wait, counted from 0, needs k + 1 -
 * initial signals. A given signal must be among them if all the others, less those that its own lane gives later, are
 * too few. `per_lane` is a count for each lane, which is zero before and after. */
static status add_certain_edges(plan *plan, const counter *counter, const counter_steps *steps, uint32_t *per_lane) {
  arena work = {0};
  uint32_t count = steps->signals.count;
  TRY(work_spend((uint64_t)count * steps->waits.count));

  uint32_t *later_in_lane;
  TRY(ARENA_NEW(&work, later_in_lane, count));
  for (uint32_t k = count; k--;) later_in_lane[k] = per_lane[plan->steps.at[steps->signals.at[k]].lane]++;
  VECTOR_EACH (signal, steps->signals) per_lane[plan->steps.at[*signal].lane] = 0;

  /* Only the first wait of a lane that needs a signal gets an edge; the lane's order does the rest. */
  status result = OK;
  VECTOR_EACH (wait, steps->waits) {
    uint32_t earlier_waits = per_lane[plan->steps.at[*wait].lane]++;
    for (uint32_t k = 0; k < count && result == OK; k++) {
      uint32_t available_without = counter->initial + count - 1 - later_in_lane[k];
      if (available_without == earlier_waits) result = add_edge(plan, steps->signals.at[k], *wait, 0, 0);
    }
  }
  VECTOR_EACH (wait, steps->waits) per_lane[plan->steps.at[*wait].lane] = 0;

  arena_free(&work);
  return result;
}

/* Pairs the k-th wait with the signal that ends it in this schedule. A counter's initial value lets the first waits
 * pass; from the second call on, they take the signals that an earlier call left over. */
static status add_pairs(plan *plan, const counter *counter, const counter_steps *steps, uint32_t *per_lane) {
  uint64_t count = steps->signals.count;
  bool shared = !in_one_lane(plan, &steps->signals) || !in_one_lane(plan, &steps->waits);
  for (uint64_t k = 0; count && k < steps->waits.count; k++) {
    uint64_t calls_back = divide_up(minus_or_zero(counter->initial, k), count);
    uint32_t signal = steps->signals.at[k + calls_back * count - counter->initial];
    TRY(add_edge(plan, signal, steps->waits.at[k], (uint32_t)calls_back, shared ? WEAK_SHARED : 0));
  }

  return shared && count * count <= limit_of(LIMIT_VISITS) ? add_certain_edges(plan, counter, steps, per_lane) : OK;
}

status counters_to_edges(arena *work, plan *plan, const uint32_t *order, uint32_t count) {
  counter_steps *steps;
  uint32_t *per_lane;
  TRY(ARENA_NEW(work, steps, plan->counters.count));
  TRY(ARENA_NEW(work, per_lane, plan->lanes.count));

  for (uint32_t i = 0; i < count; i++) {
    const step *step = &plan->steps.at[order[i]];
    if (step->kind == STEP_SIGNAL) TRY(VECTOR_PUSH(work, steps[step->counter].signals, order[i]));
    if (step->kind == STEP_WAIT) TRY(VECTOR_PUSH(work, steps[step->counter].waits, order[i]));
  }

  for (uint32_t i = 0; i < plan->counters.count; i++) {
    const counter *counter = &plan->counters.at[i];
    TRY(counter->parties ? add_barrier(plan, counter, &steps[i]) : add_pairs(plan, counter, &steps[i], per_lane));
  }
  return OK;
}
