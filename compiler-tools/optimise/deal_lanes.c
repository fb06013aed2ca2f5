#include "compiler-tools/optimise/optimise.h"
#include "support/map.h"

/* Steps form disjoint sets, each named by its first step. `joined` points from a step to an earlier one of its set, and
 * each search halves the way. */
static uint32_t first_of_set(uint32_t *joined, uint32_t index) {
  while (joined[index] != index) {
    joined[index] = joined[joined[index]];
    index = joined[index];
  }
  return index;
}

/* Puts the steps of a rank that touch the same chunk into one set. */
static status join_sharers(arena *work, const plan *plan, placement where, uint32_t *joined) {
  map users = {0};
  for (uint32_t index = 0; index < plan->steps.count; index++) {
    const step *step = &plan->steps.at[index];
    joined[index] = index;
    for (uint32_t i = 0; i < step_operand_count(step); i++) {
      operand operand = plan_resolve(plan, where, *step_operand(plan, step, i));
      uint32_t *user;
      TRY(map_slot(work, &users, pair_key(step_rank(plan, step), operand.rank), pair_key(operand.buffer, operand.cell),
                   &user));
      *user = min_u32(*user, index);

      uint32_t other_set = first_of_set(joined, *user), own_set = first_of_set(joined, index);
      joined[max_u32(other_set, own_set)] = min_u32(other_set, own_set);
    }
  }
  return OK;
}

static status deal(arena *work, plan *plan, placement where, uint32_t lanes) {
  uint32_t *joined, *sets;
  TRY(ARENA_NEW(work, joined, plan->steps.count));
  TRY(ARENA_NEW(work, sets, written_ranks(plan)));
  TRY(join_sharers(work, plan, where, joined));

  /* Each set goes to the rank's next lane in turn. Until now, lane r has been the only lane of rank r. */
  for (uint32_t index = 0; index < plan->steps.count; index++) {
    step *step = &plan->steps.at[index];
    uint32_t first = first_of_set(joined, index);
    if (first == index) {
      uint32_t rank = step->lane;
      step->lane = rank * lanes + sets[rank] % lanes;
      sets[rank]++;
    } else {
      step->lane = plan->steps.at[first].lane;
    }
  }
  plan->lanes.count = 0;
  for (uint32_t i = 0; i < written_ranks(plan) * lanes; i++)
    TRY(VECTOR_PUSH(&plan->memory, plan->lanes, (lane){i / lanes}));
  return OK;
}

status deal_lanes(optimised_plan *optimised, placement where, uint32_t lanes) {
  arena work = {0};
  status result = lanes > 1 ? deal(&work, &optimised->plan, where, lanes) : OK;
  arena_free(&work);
  return result;
}
