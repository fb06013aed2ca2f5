#include "compiler-tools/verify/cells.h"

static status check_visits(const plan *plan) {
  uint64_t visits = 0;
  VECTOR_EACH (step, plan->steps) visits += (uint64_t)step->cells * step_operand_count(step);
  if (visits > limit_of(LIMIT_VISITS))
    return FAIL(ERROR_LIMIT, "the steps pass the limit of %u chunks in all", limit_of(LIMIT_VISITS));
  return OK;
}

/* Numbers one rank's cells from `*next` on. In place, a buffer that lies inside another takes no numbers of its own. */
static status number_rank(const plan *plan, placement where, uint32_t rank, uint64_t *next, rank_cells *cells) {
  operand starts[BUFFER_KINDS];
  uint64_t sizes[BUFFER_KINDS] = {0};
  for (buffer_kind buffer = 0; buffer < BUFFER_KINDS; buffer++) {
    starts[buffer] = plan_resolve(plan, where, (operand){.rank = rank, .buffer = buffer});
    buffer_kind outer = starts[buffer].buffer;
    sizes[outer] = max_u64(sizes[outer], (uint64_t)plan->buffers[rank].chunks[buffer] * plan->chunk_cells);
  }

  uint64_t first[BUFFER_KINDS];
  for (buffer_kind buffer = 0; buffer < BUFFER_KINDS; buffer++) {
    first[buffer] = *next;
    *next += sizes[buffer];
  }
  if (*next > limit_of(LIMIT_CELLS))
    return FAIL(ERROR_LIMIT, "the buffers pass the limit of %u chunks in all", limit_of(LIMIT_CELLS));

  for (buffer_kind buffer = 0; buffer < BUFFER_KINDS; buffer++)
    cells->first[buffer] = (uint32_t)first[starts[buffer].buffer] + starts[buffer].cell;
  cells->end = (uint32_t)*next;
  return OK;
}

status cell_map_build(arena *work, const plan *plan, placement where, cell_map *cells) {
  TRY(check_visits(plan));
  TRY(ARENA_NEW(work, cells->ranks, plan->ranks));

  uint64_t next = 0;
  for (uint32_t rank = 0; rank < written_ranks(plan); rank++)
    TRY(number_rank(plan, where, rank, &next, &cells->ranks[rank]));
  for (uint32_t rank = written_ranks(plan); rank < plan->ranks; rank++) cells->ranks[rank] = cells->ranks[0];
  cells->count = (uint32_t)next;
  return OK;
}
