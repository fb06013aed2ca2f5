#include "compiler-tools/lower/lower.h"

status lower(lowering *l) {
  static status (*const passes[])(lowering *) = {merge_lanes,    flatten,    add_entries,
                                                 complete_order, trim_edges, add_credits};
  status result = plan_copy_header(l->plan, l->source);
  l->plan->calls = CALLS_BY_CREDITS;
  l->plan->scratch_copies = 2;
  l->plan->may_change_input = false;
  for (size_t i = 0; i < COUNT_OF(passes) && result == OK; i++) result = passes[i](l);
  arena_free(&l->memory);
  return result;
}
