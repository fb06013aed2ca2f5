/* A list of moves, which mean what they would if they ran one after another. Each rank gets a lane, and every conflict
 * an edge, so such a plan can have no deadlock and no race between moves. Step r is rank r's start. */
#include "compiler-tools/formats/weft_format.h"
#include "compiler-tools/ir/sequence.h"

const dialect weft_move_words = {.name = "weft", .lane = "lane", .step = "move", .is_sequential = true};

/* A rank's use of a peer's input or output, which must lie between the peer's start and its end. */
typedef struct {
  rank_pair ranks;
  uint32_t last; /* the last move that makes such use */
} visit;

typedef struct {
  sequence order;
  plan *plan;
  map visit_index; /* by rank and peer */
  VECTOR(visit) visits;
} orderer;

static status add_edge(plan *plan, uint32_t from, uint32_t to) {
  if (plan->edges.count >= limit_of(LIMIT_VISITS))
    return FAIL(ERROR_LIMIT, "the waits pass the limit of %u edges", limit_of(LIMIT_VISITS));
  if (plan->steps.at[from].lane == plan->steps.at[to].lane) return OK;
  return VECTOR_PUSH(&plan->memory, plan->edges, (edge){.from = from, .to = to});
}

/* A rank's first move that touches a peer's user buffers waits for that peer's start. */
static status note_visit(orderer *orderer, uint32_t index, uint32_t owner) {
  uint32_t rank = orderer->plan->steps.at[index].lane;
  uint32_t *known;
  TRY(map_slot(&orderer->order.memory, &orderer->visit_index, rank, owner, &known));
  if (*known != NONE) {
    orderer->visits.at[*known].last = index;
    return OK;
  }

  *known = orderer->visits.count;
  TRY(VECTOR_PUSH(&orderer->order.memory, orderer->visits, (visit){.ranks = {rank, owner}, .last = index}));
  return add_edge(orderer->plan, owner, index);
}

static status order_move(orderer *orderer, uint32_t index) {
  plan *plan = orderer->plan;
  const step *step = &plan->steps.at[index];
  orderer->order.before.count = 0;
  for (uint32_t i = 0; i < step_operand_count(step); i++) {
    const operand *each = step_operand(plan, step, i);
    if (is_user_buffer(each->buffer) && each->rank != step->lane) TRY(note_visit(orderer, index, each->rank));
    TRY(sequence_touch(&orderer->order, index, *each, step->cells, i >= step->sources));
  }
  VECTOR_EACH (earlier, orderer->order.before) TRY(add_edge(plan, *earlier, index));
  return OK;
}

uint32_t weft_usual_rank(const operand *operands, uint32_t sources) {
  for (uint32_t i = 1; i < sources; i++)
    if (operands[i].rank != operands[0].rank) return operands[sources].rank;
  return operands[0].rank;
}

static status read_move(weft_reader *reader, orderer *orderer, node move) {
  static const char *const keys[] = {"from", "to", "count", "on"};
  operand operands[LIMIT_OPERANDS];
  move.place.step = (uint32_t)move.index;
  move = node_object(move);
  node_refuse_other_keys(&move, keys, COUNT_OF(keys));

  node on = node_optional(&move, "on");
  step step = step_new(STEP_MOVE, node_index(&on, reader->plan->ranks, "ranks"), move.place);
  TRY(weft_read_operands(reader, &move, NONE, &step, operands));
  if (has_errors(reader->out)) return OK;

  if (!on.value) step.lane = weft_usual_rank(operands, step.sources);
  step.place.rank = step.lane;
  TRY(plan_add_step(reader->plan, step, operands));
  return order_move(orderer, reader->plan->steps.count - 1);
}

static status add_point_on_each_rank(plan *plan) {
  for (uint32_t rank = 0; rank < plan->ranks; rank++)
    TRY(plan_add_step(plan, step_new(STEP_EMPTY, rank, place_of_rank(rank)), NULL));
  return OK;
}

static status read_all(weft_reader *reader, orderer *orderer, node_stream *moves) {
  plan *plan = reader->plan;
  node move;
  for (uint32_t rank = 0; rank < plan->ranks; rank++) TRY(VECTOR_PUSH(&plan->memory, plan->lanes, (lane){rank}));
  TRY(add_point_on_each_rank(plan));

  for (;;) {
    TRY(node_stream_next(moves, &move));
    if (!move.value) break;
    TRY(read_move(reader, orderer, move));
  }

  /* Each rank ends after the last move of each peer that touches its user buffers. */
  uint32_t first_end = plan->steps.count;
  TRY(add_point_on_each_rank(plan));
  VECTOR_EACH (visit, orderer->visits) TRY(add_edge(plan, visit->last, first_end + visit->ranks.peer));
  return OK;
}

status weft_read_moves(weft_reader *reader, node_stream *moves) {
  orderer orderer = {.order.plan = reader->plan, .plan = reader->plan};
  status result = read_all(reader, &orderer, moves);
  arena_free(&orderer.order.memory);
  return result;
}
