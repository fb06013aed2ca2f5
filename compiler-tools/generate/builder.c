#include "compiler-tools/generate/builder.h"

typedef struct {
  location *at;
  uint32_t count;
} location_list;

void from(builder *b, location source) {
  if (b->failure == OK) b->failure = VECTOR_PUSH(&b->memory, b->sources, source);
}

void to(builder *b, location destination) {
  if (b->failure == OK) b->failure = VECTOR_PUSH(&b->memory, b->destinations, destination);
}

/* Gives the operand that a location is in one lane. A segment holds the chunks of lane 0, then those of lane 1, and so
 * on. Each lane has scratch chunks and a channel of its own. */
static status operand_in_lane(builder *b, location at, bool is_source, uint32_t lane_number, operand *result) {
  plan *p = b->plan;
  *result = (operand){.rank = b->rank, .cell = lane_number, .buffer = at.buffer};

  if (at.buffer == BUFFER_MESSAGES) {
    uint32_t peer = at.index;
    link_ends ends = {
        .sender = is_source ? peer : b->rank, .receiver = is_source ? b->rank : peer, .channel = lane_number};
    return plan_link(p, &b->memory, &b->links, ends, &result->link);
  }

  if (at.buffer == BUFFER_SCRATCH) {
    uint32_t *chunks = &p->buffers[b->rank].chunks[BUFFER_SCRATCH];
    *chunks = max_u32(*chunks, (at.index + 1) * b->spec->lanes);
    result->cell = at.index * b->spec->lanes + lane_number;
    return OK;
  }

  uint32_t segment = at.index / b->chunks;
  result->cell = segment * p->segment_chunks + lane_number * b->chunks + at.index % b->chunks;
  return OK;
}

static status add_move(builder *b, location_list sources, location_list destinations, uint32_t chunks,
                       uint32_t lane_number) {
  operand operands[LIMIT_OPERANDS];
  for (uint32_t i = 0; i < sources.count; i++) TRY(operand_in_lane(b, sources.at[i], true, lane_number, &operands[i]));
  for (uint32_t i = 0; i < destinations.count; i++)
    TRY(operand_in_lane(b, destinations.at[i], false, lane_number, &operands[sources.count + i]));

  place where = place_of_rank(b->rank);
  where.lane = lane_number;
  where.step = b->position;
  step added = step_new(STEP_MOVE, b->rank * b->spec->lanes + lane_number, where);
  added.sources = (uint16_t)sources.count;
  added.destinations = (uint16_t)destinations.count;
  added.cells = chunks;
  return plan_add_step(b->plan, added, operands);
}

static void add_in_each_lane(builder *b, location_list sources, location_list destinations, uint32_t chunks) {
  for (uint32_t i = 0; i < b->spec->lanes && b->failure == OK; i++)
    b->failure = add_move(b, sources, destinations, chunks, i);
  b->position++;
}

/* A move with more operands than a step may have goes in parts through scratch. Such a move is always of one chunk. */
static void add_in_parts(builder *b, location_list sources, location_list destinations) {
  enum { PART = LIMIT_OPERANDS / 2 };
  location sum = {.buffer = BUFFER_SCRATCH, .index = 1}; /* the algorithms use chunk 0 */
  location_list only_sum = {&sum, 1};

  /* Each part after the first starts with the sum so far, which takes the place of the last source already added. */
  for (uint32_t first = 0; first == 0 || first + 1 < sources.count; first += PART - 1) {
    if (first) sources.at[first] = sum;
    add_in_each_lane(b, (location_list){sources.at + first, min_u32(sources.count - first, PART)}, only_sum, 1);
  }

  for (uint32_t first = 0; first < destinations.count; first += PART)
    add_in_each_lane(b, only_sum, (location_list){destinations.at + first, min_u32(destinations.count - first, PART)},
                     1);
}

void emit(builder *b, uint32_t chunks) {
  location_list sources = {b->sources.at, b->sources.count}, destinations = {b->destinations.at, b->destinations.count};
  if (destinations.count && sources.count + destinations.count > LIMIT_OPERANDS)
    add_in_parts(b, sources, destinations);
  else if (destinations.count)
    add_in_each_lane(b, sources, destinations, chunks);
  b->sources.count = b->destinations.count = 0;
}

void copy(builder *b, location source, location destination, uint32_t chunks) {
  from(b, source);
  to(b, destination);
  emit(b, chunks);
}
