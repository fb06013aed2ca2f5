#include "tests/support/random_plan.h"

enum { LANES = 3, SEGMENTS = 3, MAX_PLAN_RANKS = 8, MAX_MOVES = 60, MAX_ENDS = 4 };

typedef struct {
  plan *plan;
  placement where;
  uint64_t state;
  bool written[MAX_PLAN_RANKS][BUFFER_PACKETS][SEGMENTS];
} maker;

static uint32_t below(maker *m, uint32_t limit) { return (uint32_t)(scramble(m->state++) % limit); }

static operand any_operand(maker *m, uint32_t rank) {
  return (operand){.rank = below(m, 2) ? rank : below(m, m->plan->ranks),
                   .cell = below(m, SEGMENTS) * m->plan->segment_chunks,
                   .buffer = below(m, BUFFER_PACKETS)};
}

static bool *is_written(maker *m, operand named) {
  operand o = plan_resolve(m->plan, m->where, named);
  return &m->written[o.rank][o.buffer][o.cell / m->plan->segment_chunks];
}

static bool share_a_cell(maker *m, const step *a, const step *b) {
  for (uint32_t i = 0; i < step_operand_count(a); i++)
    for (uint32_t k = i < a->sources ? b->sources : 0; k < step_operand_count(b); k++)
      if (is_written(m, *step_operand(m->plan, a, i)) == is_written(m, *step_operand(m->plan, b, k))) return true;
  return false;
}

/* An empty step is ordered with every move. */
static status add_ordered(maker *m, step added, const operand *operands) {
  plan *p = m->plan;
  uint32_t index = p->steps.count;
  added.place = (place){NONE, added.lane / LANES, added.lane % LANES, index, NONE};
  TRY(plan_add_step(p, added, operands));
  for (uint32_t earlier = 0; earlier < index; earlier++)
    if (p->steps.at[earlier].kind != added.kind || share_a_cell(m, &p->steps.at[earlier], &p->steps.at[index]))
      TRY(VECTOR_PUSH(&p->memory, p->edges, (edge){.from = earlier, .to = index}));
  return OK;
}

static status add_move(maker *m) {
  operand operands[2 * MAX_ENDS];
  step s = step_new(STEP_MOVE, below(m, m->plan->lanes.count), NOWHERE);
  s.sources = (uint16_t)(below(m, 2) ? 1 : 1 + below(m, MAX_ENDS));
  s.destinations = (uint16_t)(below(m, 2) ? 1 : 1 + below(m, MAX_ENDS));
  s.cells = m->plan->segment_chunks;
  for (uint32_t i = 0; i < step_operand_count(&s); i++) {
    do operands[i] = any_operand(m, s.lane / LANES);
    while (i < s.sources ? !*is_written(m, operands[i])
                         : m->where == OUT_OF_PLACE && operands[i].buffer == BUFFER_INPUT);
    for (uint32_t k = s.sources; k < i; k++)
      if (is_written(m, operands[k]) == is_written(m, operands[i])) return OK;
  }
  for (uint32_t i = s.sources; i < step_operand_count(&s); i++) *is_written(m, operands[i]) = true;
  return add_ordered(m, s, operands);
}

static status add_meeting(maker *m) {
  for (uint32_t rank = 0; rank < m->plan->ranks; rank++)
    TRY(add_ordered(m, step_new(STEP_EMPTY, rank * LANES, NOWHERE), NULL));
  return OK;
}

static status make(maker *m, uint32_t ranks) {
  static const dialect words = {.name = "random", .lane = "lane", .step = "step"};
  plan *p = m->plan;
  TRY(plan_start(p, &words));
  p->name = "random";
  p->ranks = ranks;
  p->segment_chunks = 1 + below(m, 3);
  p->serves[m->where = below(m, PLACEMENTS)] = true;
  TRY(ARENA_NEW(&p->memory, p->buffers, ranks));
  for (uint32_t i = 0; i < ranks * LANES; i++) TRY(VECTOR_PUSH(&p->memory, p->lanes, (lane){i / LANES}));
  for (uint32_t rank = 0; rank < ranks; rank++) {
    for (buffer_kind buffer = 0; buffer < BUFFER_PACKETS; buffer++)
      p->buffers[rank].chunks[buffer] = SEGMENTS * p->segment_chunks;
    for (uint32_t segment = 0; segment < SEGMENTS; segment++) m->written[rank][BUFFER_INPUT][segment] = true;
  }
  TRY(add_meeting(m));
  for (uint32_t moves = 1 + below(m, MAX_MOVES); moves; moves--) TRY(add_move(m));
  return add_meeting(m);
}

status random_plan(uint32_t ranks, uint64_t seed, weft_plan **result) {
  checked_plan checked = {.file = "<random>", .fingerprint = scramble(seed)};
  status made = make(&(maker){.plan = &checked.plan, .state = scramble(seed)}, min_u32(ranks, MAX_PLAN_RANKS));
  if (made == OK) made = check_built(&checked);
  if (made == OK) return plan_adopt(&checked, result);
  check_free(&checked);
  return made;
}
