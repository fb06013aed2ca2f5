#include "compiler-tools/generate/builder.h"

typedef struct {
  location *at;
  uint32_t count;
} location_list;

void from(builder *builder, location source) {
  if (builder->failure == OK) builder->failure = VECTOR_PUSH(&builder->memory, builder->sources, source);
}

void to(builder *builder, location destination) {
  if (builder->failure == OK) builder->failure = VECTOR_PUSH(&builder->memory, builder->destinations, destination);
}

/* Gives the operand that a location is in one lane. A segment holds the chunks of lane 0, then those of lane 1, and so
 * on. Each lane has scratch chunks and a channel of its own. */
static status operand_in_lane(builder *builder, location at, bool is_source, uint32_t lane_number, operand *result) {
  plan *plan = builder->plan;
  *result = (operand){.rank = builder->rank, .cell = lane_number, .buffer = at.buffer};

  if (at.buffer == BUFFER_MESSAGES) {
    uint32_t peer = at.index;
    link_ends ends = {.sender = is_source ? peer : builder->rank,
                      .receiver = is_source ? builder->rank : peer,
                      .channel = lane_number};

    /* In offsets, what a rank sends ahead is what it receives from as far behind, so both ends name one link. */
    if (is_in_offsets(plan) && !is_source)
      ends = (link_ends){.sender = grid_opposite(plan->grid, peer), .channel = lane_number};
    return plan_link(plan, &builder->memory, &builder->links, ends, &result->link);
  }

  if (at.buffer == BUFFER_SCRATCH) {
    uint32_t *chunks = &plan->buffers[builder->rank].chunks[BUFFER_SCRATCH];
    *chunks = max_u32(*chunks, (at.index + 1) * builder->spec->lanes);
    result->cell = at.index * builder->spec->lanes + lane_number;
    return OK;
  }

  uint32_t segment = at.index / builder->chunks;
  result->cell = segment * plan->segment_chunks + lane_number * builder->chunks + at.index % builder->chunks;
  return OK;
}

/* Appends the operands of one side of a move, and sets `side` in its bits if that is in the switch. */
static status add_side(builder *builder, location_list locations, uint8_t side, step *move, operand *operands) {
  const bool is_source = side == SWITCH_LOAD;
  uint16_t *count = is_source ? &move->sources : &move->destinations;

  for (const location *at = locations.at; at < locations.at + locations.count; at++) {
    operand named;
    TRY(operand_in_lane(builder, *at, is_source, move->place.lane, &named));
    if (at->is_on_all_ranks) move->in_switch |= side;

    for (uint32_t rank = 0; rank < (at->is_on_all_ranks ? builder->ranks : 1); rank++) {
      if (at->is_on_all_ranks) named.rank = rank;
      operands[step_operand_count(move)] = named;
      ++*count;
    }
  }
  return OK;
}

static status add_move(builder *builder, location_list sources, location_list destinations, uint32_t chunks,
                       uint32_t lane_number) {
  place where = place_of_rank(builder->rank);
  where.lane = lane_number;
  where.step = builder->position;
  step added = step_new(STEP_MOVE, builder->rank * builder->spec->lanes + lane_number, where);
  added.cells = chunks;

  operand operands[LIMIT_OPERANDS];
  TRY(add_side(builder, sources, SWITCH_LOAD, &added, operands));
  TRY(add_side(builder, destinations, SWITCH_STORE, &added, operands));
  return plan_add_step(builder->plan, added, operands);
}

static void add_in_each_lane(builder *builder, location_list sources, location_list destinations, uint32_t chunks) {
  for (uint32_t i = 0; i < builder->spec->lanes && builder->failure == OK; i++)
    builder->failure = add_move(builder, sources, destinations, chunks, i);
  builder->position++;
}

/* A move with more operands than a step may have goes in parts through scratch. Such a move is always of one chunk. */
static void add_in_parts(builder *builder, location_list sources, location_list destinations) {
  enum { PART = LIMIT_OPERANDS / 2 };
  location sum = {.buffer = BUFFER_SCRATCH, .index = 1}; /* the algorithms use chunk 0 */
  location_list only_sum = {&sum, 1};

  /* Each part after the first starts with the sum so far, which takes the place of the last source already added. */
  for (uint32_t first = 0; first == 0 || first + 1 < sources.count; first += PART - 1) {
    if (first) sources.at[first] = sum;
    add_in_each_lane(builder, (location_list){sources.at + first, min_u32(sources.count - first, PART)}, only_sum, 1);
  }

  for (uint32_t first = 0; first < destinations.count; first += PART)
    add_in_each_lane(builder, only_sum,
                     (location_list){destinations.at + first, min_u32(destinations.count - first, PART)}, 1);
}

void emit(builder *builder, uint32_t chunks) {
  location_list sources = {builder->sources.at, builder->sources.count},
                destinations = {builder->destinations.at, builder->destinations.count};
  if (destinations.count && sources.count + destinations.count > LIMIT_OPERANDS)
    add_in_parts(builder, sources, destinations);
  else if (destinations.count)
    add_in_each_lane(builder, sources, destinations, chunks);
  builder->sources.count = builder->destinations.count = 0;
}

void copy(builder *builder, location source, location destination, uint32_t chunks) {
  from(builder, source);
  to(builder, destination);
  emit(builder, chunks);
}
