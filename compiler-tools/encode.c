#include "compiler-tools/encode.h"

#include <string.h>

#include "support/map.h"

_Static_assert(sizeof(code_word) == 16, "the interpreters copy code as 16-byte words");
_Static_assert((int)LIMIT_OPERANDS <= (int)MAX_OPERANDS, "a move is one instruction");
_Static_assert(SPACE_PACKETS - SPACE_INPUT == BUFFER_PACKETS, "spaces stand in the order of buffers");

typedef struct {
  VECTOR(code_word) words;
  uint32_t latest; /* where its last instruction starts */
} lane_code;

typedef struct {
  uint32_t rank, slot, next;
  bool releases;
} flag;

typedef struct {
  arena memory;
  const plan *plan;
  const dataflow *flow;
  program *result;
  incoming_edges incoming;
  lane_code *lanes;
  VECTOR(flag) flags;   /* one for each step and rank that waits for it */
  uint32_t *step_flags; /* by step, the head of a list */
  map flag_index;       /* by step and rank */
  map packet_writers;   /* by rank and cell */
  uint32_t *rank_slots;
  buffer_kind shadowed; /* the user buffer whose short chunks need a stand-in, or BUFFER_KINDS */
} encoder;

static status emit(encoder *e, lane_code *code, code_word word) { return VECTOR_PUSH(&e->memory, code->words, word); }

static status begin(encoder *e, lane_code *code, instruction op) {
  code->latest = code->words.count;
  return emit(e, code, (code_word){.op = op});
}

/* Moves the lane's last instruction to the next window. */
static status push_to_next_window(encoder *e, lane_code *code) {
  uint32_t gap = WINDOW_WORDS - code->latest % WINDOW_WORDS;
  TRY(VECTOR_RESERVE(&e->memory, code->words, gap));
  code_word *start = code->words.at + code->latest;
  memcpy(start + gap, start, gap * sizeof *start);
  memset(start, 0, gap * sizeof *start);
  start->op = (instruction){.opcode = OPCODE_SKIP, .operands = gap - 1, .step = NONE};
  code->latest += gap;
  code->words.count += gap;
  return OK;
}

static status extend(encoder *e, lane_code *code, code_word word) {
  if (code->words.count % WINDOW_WORDS == 0) TRY(push_to_next_window(e, code));
  return emit(e, code, word);
}

static status add_operand(encoder *e, lane_code *code, bytecode_operand o) {
  o.back = code->words.count - code->latest;
  return extend(e, code, (code_word){.operand = o});
}

/* Adds an operand to the lane's last instruction if that has the same opcode, so that threads serve them together. */
static status join(encoder *e, uint32_t lane_index, instruction op, bytecode_operand o) {
  lane_code *code = &e->lanes[lane_index];
  const instruction *last = code->words.at ? &code->words.at[code->latest].op : NULL;
  if (!last || last->opcode != op.opcode || last->operands == MAX_OPERANDS) TRY(begin(e, code, op));
  code->words.at[code->latest].op.operands++;
  code->words.at[code->latest].op.flags |= op.flags;
  return add_operand(e, code, o);
}

/* An edge from a send to its own rank waits for the proxy to be done with the source. Lowering keeps it in one lane. */
static bool is_drain(const plan *p, const edge *order) {
  return p->steps.at[order->from].queue != NONE && p->steps.at[order->from].lane == p->steps.at[order->to].lane;
}

/* The interpreters exchange all entries before the first instruction. */
static bool is_entry(const plan *p, const edge *order) { return p->steps.at[order->from].kind == STEP_ENTER; }

static status assign_flag(encoder *e, const edge *order) {
  const plan *p = e->plan;
  if (is_drain(p, order) || is_entry(p, order)) return OK;
  uint32_t rank = step_rank(p, &p->steps.at[order->to]), *index;
  TRY(map_slot(&e->memory, &e->flag_index, order->from, rank, &index));
  if (*index == NONE) {
    *index = e->flags.count;
    TRY(VECTOR_PUSH(&e->memory, e->flags, (flag){rank, e->rank_slots[rank], e->step_flags[order->from], false}));
    e->step_flags[order->from] = *index;
    e->result->flag_slots = max_u32(e->result->flag_slots, ++e->rank_slots[rank]);
  }
  e->flags.at[*index].releases |= !(order->weakness & WEAK_UNFENCED);
  return OK;
}

static bytecode_operand flag_operand(uint32_t rank, uint32_t slot) {
  return (bytecode_operand){.rank = (uint16_t)rank, .space = SPACE_FLAG, .chunk = slot};
}

static status encode_waits(encoder *e, uint32_t index) {
  const plan *p = e->plan;
  const step *s = &p->steps.at[index];
  for (uint32_t i = e->incoming.first[index]; i < e->incoming.first[index + 1]; i++) {
    uint32_t from = e->incoming.at[i].from;
    const step *poster = &p->steps.at[from];
    if (is_entry(p, &e->incoming.at[i])) continue;
    if (is_drain(p, &e->incoming.at[i])) {
      TRY(join(e, s->lane, (instruction){.opcode = OPCODE_DRAIN, .step = index},
               flag_operand(step_operand(p, poster, 1)->rank, 0)));
      continue;
    }
    uint32_t slot = e->flags.at[map_get(&e->flag_index, from, step_rank(p, s))].slot;
    TRY(join(e, s->lane, (instruction){.opcode = OPCODE_WAIT, .step = index},
             flag_operand(step_rank(p, poster), slot)));
  }
  return OK;
}

static status encode_posts(encoder *e, uint32_t index) {
  const step *s = &e->plan->steps.at[index];
  for (uint32_t i = e->step_flags[index]; i != NONE; i = e->flags.at[i].next) {
    const flag *f = &e->flags.at[i];
    e->result->ranks[step_rank(e->plan, s)].requests += s->queue != NONE;
    uint8_t flags = (f->releases ? POST_RELEASE : 0) | (f->rank != step_rank(e->plan, s) ? POST_REMOTE : 0);
    TRY(join(e, s->lane,
             (instruction){.opcode = s->queue == NONE ? OPCODE_POST : OPCODE_NOTIFY, .flags = flags, .step = index},
             flag_operand(f->rank, f->slot)));
  }
  return OK;
}

static status encode_operand(encoder *e, const step *s, const operand *o, uint32_t offset, bytecode_operand *word) {
  const plan *p = e->plan;
  uint32_t chunk = (o->cell + offset) / p->chunk_cells, *writer;
  *word =
      (bytecode_operand){.rank = (uint16_t)o->rank, .space = SPACE_INPUT + o->buffer, .chunk = chunk, .shadow = NONE};
  if (is_user_buffer(o->buffer)) {
    word->segment = chunk / p->segment_chunks;
    word->chunk = chunk % p->segment_chunks;
    if (o->buffer == e->shadowed) word->shadow = p->buffers[o->rank].chunks[BUFFER_SCRATCH] + chunk;
    e->result->ranks[o->rank].uses[o->buffer] = true;
  }
  if (s->queue != NONE) word->writer = o->rank;
  if (o->buffer != BUFFER_PACKETS) return OK;
  if (o < step_operand(p, s, s->sources)) {
    word->writer = map_get(&e->packet_writers, o->rank, o->cell + offset);
    return OK;
  }
  for (uint32_t k = 0; offset == 0 && k < s->cells; k++) {
    TRY(map_slot(&e->memory, &e->packet_writers, o->rank, o->cell + k, &writer));
    if (*writer == NONE) *writer = step_rank(p, s);
  }
  return OK;
}

/* Encodes `cells` cells of a move, which are whole chunks or lie within one. */
static status encode_piece(encoder *e, uint32_t index, uint32_t offset, uint32_t cells) {
  const plan *p = e->plan;
  const step *s = &p->steps.at[index];
  const uint8_t *marks = marks_of(&e->flow->marks, s, index, offset);
  lane_code *code = &e->lanes[s->lane];
  instruction op = {s->queue == NONE ? OPCODE_MOVE : OPCODE_SEND,
                    marks[s->sources] & MARK_FULL_SUM ? MOVE_FULL_SUM : 0,
                    s->sources,
                    step_operand_count(s),
                    (uint32_t)divide_up(cells, p->chunk_cells),
                    index};
  for (uint32_t i = 0; i < op.operands; i++)
    op.flags |= step_operand(p, s, i)->buffer == BUFFER_PACKETS ? MOVE_PACKETS : 0;
  if (!s->destinations && !(op.flags & MOVE_PACKETS)) return OK;
  op.flags |= cells < p->chunk_cells ? MOVE_PARTIAL : 0;
  op.flags |= cells == p->chunk_cells && !(op.flags & MOVE_PACKETS) ? MOVE_ONE_CHUNK : 0;
  TRY(begin(e, code, op));
  e->result->ranks[step_rank(p, s)].requests += s->queue != NONE;
  uint32_t *widest = &e->result->ranks[step_rank(p, s)].widest_move;
  *widest = max_u32(*widest, op.flags & MOVE_PACKETS ? 2 * op.chunks : op.chunks);
  uint32_t first = (step_operand(p, s, 0)->cell + offset) % p->chunk_cells, end = first + cells;
  if (op.flags & MOVE_PARTIAL)
    TRY(extend(e, code,
               (code_word){.range = {0, first, p->cell_starts[first], end, p->cell_starts[end % p->chunk_cells]}}));
  for (uint32_t i = 0; i < op.operands; i++) {
    bytecode_operand word;
    TRY(encode_operand(e, s, step_operand(p, s, i), offset, &word));
    word.raw = i < s->sources && marks[i] & MARK_RAW_INPUT;
    TRY(add_operand(e, code, word));
  }
  return OK;
}

/* A piece ends where a user operand enters another segment, or where the marks change. */
static bool must_split(const encoder *e, uint32_t index, uint32_t offset) {
  const plan *p = e->plan;
  const step *s = &p->steps.at[index];
  for (uint32_t i = 0; i < step_operand_count(s); i++) {
    const operand *o = step_operand(p, s, i);
    if (is_user_buffer(o->buffer) && (o->cell + offset) % (p->segment_chunks * p->chunk_cells) == 0) return true;
  }
  const step_marks *marks = &e->flow->marks;
  return memcmp(marks_of(marks, s, index, offset - 1), marks_of(marks, s, index, offset), s->sources + 1U) != 0;
}

static status encode_move(encoder *e, uint32_t index) {
  const step *s = &e->plan->steps.at[index];
  uint32_t chunk = e->plan->chunk_cells;
  for (uint32_t offset = 0, cells; offset < s->cells; offset += cells) {
    uint32_t within = (step_operand(e->plan, s, 0)->cell + offset) % chunk;
    uint32_t most = within ? min_u32(chunk - within, s->cells - offset) : s->cells - offset;
    for (cells = 1; cells < most && !must_split(e, index, offset + cells);) cells++;
    if (cells > chunk) cells -= cells % chunk;
    TRY(encode_piece(e, index, offset, cells));
  }
  return OK;
}

static status encode_credits(encoder *e) {
  const plan *p = e->plan;
  instruction op = {.opcode = OPCODE_CREDIT, .step = NONE};
  for (uint32_t l = 0, first = 0; l < p->lanes.count; l++) {
    uint32_t rank = p->lanes.at[l].rank;
    TRY(join(e, l, op, (bytecode_operand){.space = SPACE_CREDIT, .rank = rank}));
    while (first < p->credits.count && p->credits.at[first].rank < rank) first++;
    for (uint32_t i = first; i < p->credits.count && p->credits.at[i].rank == rank; i++)
      TRY(join(e, l, op, (bytecode_operand){.space = SPACE_CREDIT, .rank = p->credits.at[i].peer}));
  }
  return OK;
}

/* The padding after each lane is zero, which is OPCODE_END. */
static status assemble(encoder *e) {
  const plan *p = e->plan;
  program *result = e->result;
  for (uint32_t l = 0; l < p->lanes.count; l++) {
    rank_program *rank = &result->ranks[p->lanes.at[l].rank];
    result->max_lanes = max_u32(result->max_lanes, ++rank->lanes);
    rank->lane_words = max_u32(rank->lane_words, e->lanes[l].words.count + 1);
  }
  const lane_code *next = e->lanes;
  for (rank_program *rank = result->ranks; rank < result->ranks + p->ranks; rank++) {
    TRY(ARENA_NEW(&result->memory, rank->code, (size_t)rank->lanes * rank->lane_words));
    for (size_t l = 0; l < rank->lanes; l++, next++)
      memcpy(rank->code + l * rank->lane_words, next->words.at, next->words.count * sizeof(code_word));
  }
  return OK;
}

static void measure_buffers(encoder *e, placement where) {
  const plan *p = e->plan;
  buffer_kind written = plan_resolve(p, where, (operand){.buffer = BUFFER_OUTPUT}).buffer;
  e->shadowed = e->flow->borrows_short_chunks ? written : BUFFER_KINDS;
  e->result->chunk_cells = p->chunk_cells;
  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    const uint32_t *chunks = p->buffers[rank].chunks;
    uint32_t shadows = e->flow->borrows_short_chunks ? chunks[written] : 0;
    e->result->scratch_chunks = max_u32(e->result->scratch_chunks, chunks[BUFFER_SCRATCH] + shadows);
    e->result->packet_chunks = max_u32(e->result->packet_chunks, chunks[BUFFER_PACKETS]);
  }
}

static status encode_all(encoder *e, placement where) {
  const plan *p = e->plan;
  TRY(ARENA_NEW(&e->result->memory, e->result->ranks, p->ranks));
  TRY(ARENA_NEW(&e->result->memory, e->result->places, e->result->steps = p->steps.count));
  TRY(ARENA_NEW(&e->memory, e->lanes, p->lanes.count));
  TRY(ARENA_NEW(&e->memory, e->rank_slots, p->ranks));
  TRY(ARENA_INDICES(&e->memory, e->step_flags, p->steps.count));
  TRY(plan_incoming_edges(&e->memory, p, &e->incoming));
  measure_buffers(e, where);
  VECTOR_EACH (order, p->edges) TRY(assign_flag(e, order));
  TRY(encode_credits(e));
  for (uint32_t index = 0; index < p->steps.count; index++) {
    e->result->places[index] = p->steps.at[index].place;
    TRY(encode_waits(e, index));
    TRY(encode_move(e, index));
    TRY(encode_posts(e, index));
  }
  return assemble(e);
}

status encode(const plan *lowered, placement where, const dataflow *flow, program *result) {
  encoder e = {.plan = lowered, .flow = flow, .result = result};
  status outcome = encode_all(&e, where);
  arena_free(&e.memory);
  return outcome;
}
