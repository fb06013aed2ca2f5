#include "tests/support/random_plan.h"

enum {
  LANES = 3,    /* on each rank */
  SEGMENTS = 3, /* in each buffer */
  MAX_SEGMENT_CHUNKS = 3,
  MAX_PLAN_RANKS = 8,
  MAX_MOVES = 60,
  MAX_ENDS = 4 /* sources, or destinations, of one move */
};

typedef struct {
  plan *plan;
  placement where;
  uint64_t random_state;
  /* Whether a segment holds data yet. The address of a flag also serves as the segment's identity. */
  bool written[MAX_PLAN_RANKS][BUFFER_PACKETS][SEGMENTS];
} plan_maker;

static uint32_t random_below(plan_maker *maker, uint32_t limit) {
  maker->random_state++;
  return (uint32_t)(scramble(maker->random_state - 1) % limit);
}

static bool coin_toss(plan_maker *maker) { return random_below(maker, 2) == 1; }

/* At least half of the operands are on the moving rank itself. */
static operand any_operand(plan_maker *maker, uint32_t own_rank) {
  uint32_t rank = coin_toss(maker) ? own_rank : random_below(maker, maker->plan->ranks);
  uint32_t segment = random_below(maker, SEGMENTS);
  buffer_kind buffer = random_below(maker, BUFFER_PACKETS);
  return (operand){.rank = rank, .cell = segment * maker->plan->segment_chunks, .buffer = buffer};
}

static bool *written_flag(plan_maker *maker, operand named) {
  operand resolved = plan_resolve(maker->plan, maker->where, named);
  return &maker->written[resolved.rank][resolved.buffer][resolved.cell / maker->plan->segment_chunks];
}

static bool same_segment(plan_maker *maker, operand first, operand second) {
  return written_flag(maker, first) == written_flag(maker, second);
}

/* Two steps conflict if one writes a segment that the other reads or writes. */
static bool steps_conflict(plan_maker *maker, const step *first, const step *second) {
  for (uint32_t i = 0; i < step_operand_count(first); i++) {
    bool only_reads = i < first->sources;
    for (uint32_t k = only_reads ? second->sources : 0; k < step_operand_count(second); k++)
      if (same_segment(maker, *step_operand(maker->plan, first, i), *step_operand(maker->plan, second, k))) return true;
  }
  return false;
}

/* Adds a step behind every step that it conflicts with. An empty step is ordered with every move. */
static status add_ordered(plan_maker *maker, step added, const operand *operands) {
  plan *made = maker->plan;
  uint32_t index = made->steps.count;
  added.place =
      (place){.line = NONE, .rank = added.lane / LANES, .lane = added.lane % LANES, .step = index, .inner = NONE};
  TRY(plan_add_step(made, added, operands));

  for (uint32_t earlier = 0; earlier < index; earlier++) {
    const step *before = &made->steps.at[earlier];
    if (before->kind != added.kind || steps_conflict(maker, before, &made->steps.at[index]))
      TRY(VECTOR_PUSH(&made->memory, made->edges, (edge){.from = earlier, .to = index}));
  }
  return OK;
}

static uint16_t random_end_count(plan_maker *maker) {
  if (coin_toss(maker)) return 1;
  return (uint16_t)(1 + random_below(maker, MAX_ENDS));
}

static operand random_source(plan_maker *maker, uint32_t rank) {
  for (;;) {
    operand candidate = any_operand(maker, rank);
    if (*written_flag(maker, candidate)) return candidate;
  }
}

/* Out of place, a plan must leave the input as it is. */
static operand random_destination(plan_maker *maker, uint32_t rank) {
  for (;;) {
    operand candidate = any_operand(maker, rank);
    if (maker->where == IN_PLACE || candidate.buffer != BUFFER_INPUT) return candidate;
  }
}

/* Adds nothing if the move that it draws would write one segment twice. */
static status add_move(plan_maker *maker) {
  step move = step_new(STEP_MOVE, random_below(maker, maker->plan->lanes.count), NOWHERE);
  move.sources = random_end_count(maker);
  move.destinations = random_end_count(maker);
  move.cells = maker->plan->segment_chunks;

  operand operands[2 * MAX_ENDS];
  uint32_t rank = move.lane / LANES;
  for (uint32_t i = 0; i < move.sources; i++) operands[i] = random_source(maker, rank);
  for (uint32_t i = move.sources; i < step_operand_count(&move); i++) {
    operands[i] = random_destination(maker, rank);
    for (uint32_t k = move.sources; k < i; k++)
      if (same_segment(maker, operands[k], operands[i])) return OK;
  }

  for (uint32_t i = move.sources; i < step_operand_count(&move); i++) *written_flag(maker, operands[i]) = true;
  return add_ordered(maker, move, operands);
}

static status add_barrier(plan_maker *maker) {
  for (uint32_t rank = 0; rank < maker->plan->ranks; rank++)
    TRY(add_ordered(maker, step_new(STEP_EMPTY, rank * LANES, NOWHERE), NULL));
  return OK;
}

static status start_plan(plan_maker *maker, uint32_t ranks) {
  static const dialect words = {.name = "random", .lane = "lane", .step = "step"};
  plan *made = maker->plan;
  TRY(plan_start(made, &words));
  made->name = "random";
  made->ranks = ranks;
  made->segment_chunks = 1 + random_below(maker, MAX_SEGMENT_CHUNKS);
  maker->where = random_below(maker, PLACEMENTS);
  made->serves[maker->where] = true;

  TRY(ARENA_NEW(&made->memory, made->buffers, ranks));
  for (uint32_t i = 0; i < ranks * LANES; i++) TRY(VECTOR_PUSH(&made->memory, made->lanes, (lane){.rank = i / LANES}));
  for (uint32_t rank = 0; rank < ranks; rank++) {
    for (buffer_kind buffer = 0; buffer < BUFFER_PACKETS; buffer++)
      made->buffers[rank].chunks[buffer] = SEGMENTS * made->segment_chunks;
    for (uint32_t segment = 0; segment < SEGMENTS; segment++) maker->written[rank][BUFFER_INPUT][segment] = true;
  }
  return OK;
}

static status make_plan(plan_maker *maker, uint32_t ranks) {
  TRY(start_plan(maker, ranks));
  TRY(add_barrier(maker));

  uint32_t moves = 1 + random_below(maker, MAX_MOVES);
  for (uint32_t i = 0; i < moves; i++) TRY(add_move(maker));
  return add_barrier(maker);
}

status random_plan(uint32_t ranks, uint64_t seed, weft_plan **result) {
  checked_plan checked = {.file = "<random>", .fingerprint = scramble(seed)};
  plan_maker maker = {.plan = &checked.plan, .random_state = scramble(seed)};

  status outcome = make_plan(&maker, min_u32(ranks, MAX_PLAN_RANKS));
  if (outcome == OK) outcome = check_built(&checked);
  if (outcome == OK) return plan_adopt(&checked, result);

  check_free(&checked);
  return outcome;
}
