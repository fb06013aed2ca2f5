#include "compiler-tools/generate/builder.h"

void from(builder *b, spot source) {
  if (b->failure == OK) b->failure = VECTOR_PUSH(&b->memory, b->sources, source);
}

void to(builder *b, spot destination) {
  if (b->failure == OK) b->failure = VECTOR_PUSH(&b->memory, b->destinations, destination);
}

static status place_spot(builder *b, spot s, bool is_source, uint32_t lane_number, operand *o) {
  plan *p = b->plan;
  *o = (operand){.rank = b->rank, .cell = lane_number, .buffer = s.buffer};
  if (is_user_buffer(s.buffer))
    o->cell = s.index / b->chunks * p->segment_chunks + lane_number * b->chunks + s.index % b->chunks;
  if (s.buffer == BUFFER_SCRATCH) p->buffers[b->rank].chunks[BUFFER_SCRATCH] = b->recipe->lanes;
  if (s.buffer != BUFFER_MESSAGES) return OK;
  link_ends ends = {is_source ? s.index : b->rank, is_source ? b->rank : s.index, lane_number};
  uint32_t *known;
  TRY(map_slot(&b->memory, &b->links, pair_key(ends.sender, ends.receiver), lane_number, &known));
  o->link = *known = *known == NONE ? p->links.count : *known;
  return o->link == p->links.count ? VECTOR_PUSH(&p->memory, p->links, ends) : OK;
}

static status add_move(builder *b, uint32_t chunks, uint32_t lane_number) {
  operand operands[LIMIT_OPERANDS], *next = operands;
  if (b->sources.count + b->destinations.count > LIMIT_OPERANDS)
    return FAIL(ERROR_LIMIT, "%s on %u ranks passes the limit of %d operands in a step", b->plan->name, b->ranks,
                LIMIT_OPERANDS);
  VECTOR_EACH (s, b->sources) TRY(place_spot(b, *s, true, lane_number, next++));
  VECTOR_EACH (s, b->destinations) TRY(place_spot(b, *s, false, lane_number, next++));
  step added = step_new(STEP_MOVE, b->rank * b->recipe->lanes + lane_number,
                        (place){NONE, b->rank, lane_number, b->position, NONE});
  added.sources = (uint16_t)b->sources.count;
  added.destinations = (uint16_t)b->destinations.count;
  added.cells = chunks;
  return plan_add_step(b->plan, added, operands);
}

void emit(builder *b, uint32_t chunks) {
  for (uint32_t i = 0; i < b->recipe->lanes && b->destinations.count && b->failure == OK; i++)
    b->failure = add_move(b, chunks, i);
  b->position += b->destinations.count > 0;
  b->sources.count = b->destinations.count = 0;
}

void copy(builder *b, spot source, spot destination, uint32_t chunks) {
  from(b, source);
  to(b, destination);
  emit(b, chunks);
}

uint32_t largest_power_of_two(uint32_t at_most) { return 1U << (31 - __builtin_clz(at_most)); }
