#include "compiler-tools/generate/builder.h"

typedef struct {
  spot *at;
  uint32_t count;
} spot_range;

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
  if (s.buffer == BUFFER_SCRATCH) {
    uint32_t *chunks = &p->buffers[b->rank].chunks[BUFFER_SCRATCH];
    o->cell += s.index * b->algorithm_spec->lanes;
    *chunks = max_u32(*chunks, (s.index + 1) * b->algorithm_spec->lanes);
  }
  if (s.buffer != BUFFER_MESSAGES) return OK;
  link_ends ends = {is_source ? s.index : b->rank, is_source ? b->rank : s.index, lane_number};
  return plan_link(p, &b->memory, &b->links, ends, &o->link);
}

static status add_move(builder *b, spot_range sources, spot_range destinations, uint32_t chunks, uint32_t lane_number) {
  operand operands[LIMIT_OPERANDS], *next = operands;
  for (uint32_t i = 0; i < sources.count; i++) TRY(place_spot(b, sources.at[i], true, lane_number, next++));
  for (uint32_t i = 0; i < destinations.count; i++) TRY(place_spot(b, destinations.at[i], false, lane_number, next++));
  step added = step_new(STEP_MOVE, b->rank * b->algorithm_spec->lanes + lane_number,
                        (place){NONE, b->rank, lane_number, b->position, NONE});
  added.sources = (uint16_t)sources.count;
  added.destinations = (uint16_t)destinations.count;
  added.cells = chunks;
  return plan_add_step(b->plan, added, operands);
}

static void add_in_each_lane(builder *b, spot_range sources, spot_range destinations, uint32_t chunks) {
  for (uint32_t i = 0; i < b->algorithm_spec->lanes && b->failure == OK; i++)
    b->failure = add_move(b, sources, destinations, chunks, i);
  b->position++;
}

/* A move with more operands than a step may have, which is always of one chunk, goes in parts through scratch. */
static void add_in_parts(builder *b, spot_range sources, spot_range destinations) {
  enum { PART = LIMIT_OPERANDS / 2 };
  spot carried = {BUFFER_SCRATCH, 1};
  for (uint32_t first = 0; first + 1 < max_u32(sources.count, 2); first += PART - 1) {
    if (first) sources.at[first] = carried;
    add_in_each_lane(b, (spot_range){sources.at + first, min_u32(sources.count - first, PART)},
                     (spot_range){&carried, 1}, 1);
  }
  for (uint32_t first = 0; first < destinations.count; first += PART)
    add_in_each_lane(b, (spot_range){&carried, 1},
                     (spot_range){destinations.at + first, min_u32(destinations.count - first, PART)}, 1);
}

void emit(builder *b, uint32_t chunks) {
  spot_range sources = {b->sources.at, b->sources.count}, destinations = {b->destinations.at, b->destinations.count};
  if (destinations.count && sources.count + destinations.count > LIMIT_OPERANDS)
    add_in_parts(b, sources, destinations);
  else if (destinations.count)
    add_in_each_lane(b, sources, destinations, chunks);
  b->sources.count = b->destinations.count = 0;
}

void copy(builder *b, spot source, spot destination, uint32_t chunks) {
  from(b, source);
  to(b, destination);
  emit(b, chunks);
}
