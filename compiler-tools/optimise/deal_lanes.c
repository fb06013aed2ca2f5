#include "compiler-tools/optimise/optimise.h"
#include "support/map.h"

/* Steps form sets, each named by its first step. */
static uint32_t first_of_set(uint32_t *joined, uint32_t index) {
  while (joined[index] != index) index = joined[index] = joined[joined[index]];
  return index;
}

static status join_sharers(arena *work, const plan *p, placement where, uint32_t *joined) {
  map users = {0};
  for (uint32_t index = 0; index < p->steps.count; index++) {
    const step *s = &p->steps.at[index];
    joined[index] = index;
    for (uint32_t i = 0; i < step_operand_count(s); i++) {
      operand o = plan_resolve(p, where, *step_operand(p, s, i));
      uint32_t *user;
      TRY(map_slot(work, &users, pair_key(step_rank(p, s), o.rank), pair_key(o.buffer, o.cell), &user));
      *user = min_u32(*user, index);
      uint32_t a = first_of_set(joined, *user), b = first_of_set(joined, index);
      joined[max_u32(a, b)] = min_u32(a, b);
    }
  }
  return OK;
}

static status deal(arena *work, plan *p, placement where, uint32_t lanes) {
  uint32_t *joined, *sets;
  TRY(ARENA_NEW(work, joined, p->steps.count));
  TRY(ARENA_NEW(work, sets, p->ranks));
  TRY(join_sharers(work, p, where, joined));
  for (uint32_t index = 0; index < p->steps.count; index++) {
    step *s = &p->steps.at[index];
    uint32_t first = first_of_set(joined, index), rank = s->lane;
    s->lane = first == index ? rank * lanes + sets[rank]++ % lanes : p->steps.at[first].lane;
  }
  p->lanes.count = 0;
  for (uint32_t i = 0; i < p->ranks * lanes; i++) TRY(VECTOR_PUSH(&p->memory, p->lanes, (lane){i / lanes}));
  return OK;
}

status deal_lanes(optimised_plan *o, placement where, uint32_t lanes) {
  arena work = {0};
  status result = lanes > 1 ? deal(&work, &o->plan, where, lanes) : OK;
  arena_free(&work);
  return result;
}
