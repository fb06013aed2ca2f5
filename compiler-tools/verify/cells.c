#include "compiler-tools/verify/cells.h"

static status check_visits(const plan *p) {
  uint64_t visits = 0;
  VECTOR_EACH (s, p->steps) visits += (uint64_t)s->cells * step_operand_count(s);
  if (visits > limit_of(LIMIT_VISITS))
    return FAIL(ERROR_LIMIT, "the steps pass the limit of %u chunks in all", limit_of(LIMIT_VISITS));
  return OK;
}

status cell_map_build(arena *work, const plan *p, placement where, cell_map *cells) {
  TRY(check_visits(p));
  TRY(ARENA_NEW(work, cells->ranks, p->ranks));
  uint64_t next = 0;
  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    uint64_t first[BUFFER_KINDS], sizes[BUFFER_KINDS] = {0};
    operand starts[BUFFER_KINDS];
    for (buffer_kind buffer = 0; buffer < BUFFER_KINDS; buffer++) {
      operand *start = &starts[buffer];
      *start = plan_resolve(p, where, (operand){.rank = rank, .buffer = buffer});
      sizes[start->buffer] = max_u64(sizes[start->buffer], (uint64_t)p->buffers[rank].chunks[buffer] * p->chunk_cells);
    }
    for (buffer_kind buffer = 0; buffer < BUFFER_KINDS; next += sizes[buffer++]) first[buffer] = next;
    if (next > limit_of(LIMIT_CELLS))
      return FAIL(ERROR_LIMIT, "the buffers pass the limit of %u chunks in all", limit_of(LIMIT_CELLS));
    for (buffer_kind buffer = 0; buffer < BUFFER_KINDS; buffer++)
      cells->ranks[rank].first[buffer] = (uint32_t)first[starts[buffer].buffer] + starts[buffer].cell;
    cells->ranks[rank].end = (uint32_t)next;
  }
  cells->count = (uint32_t)next;
  return OK;
}
