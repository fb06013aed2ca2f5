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

static status add_edge(plan *p, uint32_t from, uint32_t to) {
  if (p->edges.count >= limit_of(LIMIT_VISITS))
    return FAIL(ERROR_LIMIT, "the waits pass the limit of %u edges", limit_of(LIMIT_VISITS));
  if (p->steps.at[from].lane == p->steps.at[to].lane) return OK;
  return VECTOR_PUSH(&p->memory, p->edges, (edge){.from = from, .to = to});
}

/* A rank's first move that touches a peer's user buffers waits for that peer's start. */
static status note_visit(orderer *o, uint32_t index, uint32_t owner) {
  uint32_t rank = o->plan->steps.at[index].lane;
  uint32_t *known;
  TRY(map_slot(&o->order.memory, &o->visit_index, rank, owner, &known));
  if (*known != NONE) {
    o->visits.at[*known].last = index;
    return OK;
  }

  *known = o->visits.count;
  TRY(VECTOR_PUSH(&o->order.memory, o->visits, (visit){.ranks = {rank, owner}, .last = index}));
  return add_edge(o->plan, owner, index);
}

static status order_move(orderer *o, uint32_t index) {
  plan *p = o->plan;
  const step *s = &p->steps.at[index];
  o->order.before.count = 0;
  for (uint32_t i = 0; i < step_operand_count(s); i++) {
    const operand *each = step_operand(p, s, i);
    if (is_user_buffer(each->buffer) && each->rank != s->lane) TRY(note_visit(o, index, each->rank));
    TRY(sequence_touch(&o->order, index, *each, s->cells, i >= s->sources));
  }
  VECTOR_EACH (earlier, o->order.before) TRY(add_edge(p, *earlier, index));
  return OK;
}

uint32_t weft_usual_rank(const operand *operands, uint32_t sources) {
  for (uint32_t i = 1; i < sources; i++)
    if (operands[i].rank != operands[0].rank) return operands[sources].rank;
  return operands[0].rank;
}

static status read_move(weft_reader *r, orderer *o, node move) {
  static const char *const keys[] = {"from", "to", "count", "on"};
  operand operands[LIMIT_OPERANDS];
  move.place.step = (uint32_t)move.index;
  move = node_object(move);
  node_refuse_other_keys(&move, keys, COUNT_OF(keys));

  node on = node_optional(&move, "on");
  step s = step_new(STEP_MOVE, node_index(&on, r->plan->ranks, "ranks"), move.place);
  TRY(weft_read_operands(r, &move, NONE, &s, operands));
  if (has_errors(r->out)) return OK;

  if (!on.value) s.lane = weft_usual_rank(operands, s.sources);
  s.place.rank = s.lane;
  TRY(plan_add_step(r->plan, s, operands));
  return order_move(o, r->plan->steps.count - 1);
}

static status add_point_on_each_rank(plan *p) {
  for (uint32_t rank = 0; rank < p->ranks; rank++)
    TRY(plan_add_step(p, step_new(STEP_EMPTY, rank, place_of_rank(rank)), NULL));
  return OK;
}

static status read_all(weft_reader *r, orderer *o, node_stream *moves) {
  plan *p = r->plan;
  node move;
  for (uint32_t rank = 0; rank < p->ranks; rank++) TRY(VECTOR_PUSH(&p->memory, p->lanes, (lane){rank}));
  TRY(add_point_on_each_rank(p));

  for (;;) {
    TRY(node_stream_next(moves, &move));
    if (!move.value) break;
    TRY(read_move(r, o, move));
  }

  /* Each rank ends after the last move of each peer that touches its user buffers. */
  uint32_t first_end = p->steps.count;
  TRY(add_point_on_each_rank(p));
  VECTOR_EACH (v, o->visits) TRY(add_edge(p, v->last, first_end + v->ranks.peer));
  return OK;
}

status weft_read_moves(weft_reader *r, node_stream *moves) {
  orderer o = {.order.plan = r->plan, .plan = r->plan};
  status result = read_all(r, &o, moves);
  arena_free(&o.order.memory);
  return result;
}
