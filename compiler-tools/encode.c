#include "compiler-tools/encode.h"

#include <stdlib.h>
#include <string.h>

#include "support/map.h"

_Static_assert(sizeof(code_word) == 16, "the interpreters copy code as 16-byte words");
_Static_assert((int)LIMIT_OPERANDS <= (int)MAX_OPERANDS, "a move is one instruction");
_Static_assert(SPACE_PACKETS - SPACE_INPUT == BUFFER_PACKETS, "spaces stand in the order of buffers");

/* The code of one lane so far. */
typedef struct {
  VECTOR(code_word) words;
  uint32_t latest; /* where its last instruction starts */
} lane_builder;

/* What one step raises for one rank, however many of that rank's steps wait for it. */
typedef struct {
  uint32_t rank, slot;
  uint32_t next; /* the step's next flag, or NONE */
  bool releases; /* some step that waits for it needs the writes before it */
} step_flag;

typedef struct {
  arena memory;
  const plan *plan;
  const dataflow *flow;
  program *result;
  incoming_edges incoming;
  lane_builder *lanes;
  VECTOR(step_flag) flags;
  uint32_t *first_flag; /* by step, the head of its list */
  map flag_index;       /* by step and waiting rank */
  uint32_t *slots_used; /* by rank */
  map packet_writers;   /* by rank and cell, the rank that writes it first */
  map networked;        /* by rank and cell of its arena that a proxy sends or receives, the rank that sends it */
  buffer_kind shadowed; /* the user buffer whose short chunks need a stand-in, or BUFFER_KINDS */
} encoder;

/* Words and windows. */

static status begin_instruction(encoder *enc, lane_builder *code, instruction op) {
  code->latest = code->words.count;
  return VECTOR_PUSH(&enc->memory, code->words, (code_word){.op = op});
}

/* Moves the lane's last instruction, which has just filled its window, to the next one. A skip takes its place. */
static status push_to_next_window(encoder *enc, lane_builder *code) {
  const uint32_t length = WINDOW_WORDS - code->latest % WINDOW_WORDS;
  TRY(VECTOR_RESERVE(&enc->memory, code->words, length));

  code_word *start = code->words.at + code->latest;
  memcpy(start + length, start, length * sizeof *start);
  memset(start, 0, length * sizeof *start);
  start->op = (instruction){.opcode = OPCODE_SKIP, .operands = length - 1, .step = NONE};

  code->latest += length;
  code->words.count += length;
  return OK;
}

/* Adds a word to the lane's last instruction. */
static status extend_instruction(encoder *enc, lane_builder *code, code_word word) {
  if (code->words.count % WINDOW_WORDS == 0) TRY(push_to_next_window(enc, code));
  return VECTOR_PUSH(&enc->memory, code->words, word);
}

static status add_operand(encoder *enc, lane_builder *code, bytecode_operand added) {
  added.back = code->words.count - code->latest;
  return extend_instruction(enc, code, (code_word){.operand = added});
}

/* Adds an instruction of one operand. It joins the lane's last one if that has the same opcode, so that the threads of
 * a block serve their operands together. */
static status add_or_join(encoder *enc, uint32_t lane_index, instruction op, bytecode_operand added) {
  lane_builder *code = &enc->lanes[lane_index];
  const instruction *last = code->words.at ? &code->words.at[code->latest].op : NULL;
  if (!last || last->opcode != op.opcode || last->operands == MAX_OPERANDS) TRY(begin_instruction(enc, code, op));

  instruction *joined = &code->words.at[code->latest].op;
  joined->operands++;
  joined->flags |= op.flags;
  return add_operand(enc, code, added);
}

/* Credits, flags and waits. */

/* Every lane begins with the credit of its own rank and of all that rank's peers. Lanes and credits stand by rank. */
static status encode_credits(encoder *enc) {
  const plan *lowered = enc->plan;
  const instruction op = {.opcode = OPCODE_CREDIT, .step = NONE};
  const rank_pair *credits = lowered->credits.at;
  uint32_t first = 0;
  for (uint32_t lane_index = 0; lane_index < lowered->lanes.count; lane_index++) {
    const uint32_t rank = lowered->lanes.at[lane_index].rank;
    while (first < lowered->credits.count && credits[first].rank < rank) first++;

    TRY(add_or_join(enc, lane_index, op, (bytecode_operand){.space = SPACE_CREDIT, .rank = rank}));
    for (uint32_t i = first; i < lowered->credits.count && credits[i].rank == rank; i++)
      TRY(add_or_join(enc, lane_index, op, (bytecode_operand){.space = SPACE_CREDIT, .rank = credits[i].peer}));
  }
  return OK;
}

static bool goes_by_proxy(const step *current) { return current->queue != NONE; }

/* An edge from a send to its own rank waits for the proxy to be done with the source. Lowering keeps it in one lane. */
static bool is_drain(const plan *lowered, const edge *order) {
  const step *from = &lowered->steps.at[order->from];
  return goes_by_proxy(from) && from->lane == lowered->steps.at[order->to].lane && !order->offset;
}

/* Such an edge needs no code, since the interpreters exchange all entries before the first instruction. */
static bool is_entry(const plan *lowered, const edge *order) {
  return lowered->steps.at[order->from].kind == STEP_ENTER;
}

static status assign_flag(encoder *enc, const edge *order) {
  const plan *lowered = enc->plan;
  if (is_drain(lowered, order) || is_entry(lowered, order)) return OK;

  const uint32_t rank = waiting_rank(lowered, order);
  uint32_t *slots_used = &enc->slots_used[written_rank(lowered, rank)];
  uint32_t *index;
  TRY(map_slot(&enc->memory, &enc->flag_index, order->from, rank, &index));
  if (*index == NONE) {
    step_flag added = {.rank = rank, .slot = *slots_used, .next = enc->first_flag[order->from]};
    *index = enc->flags.count;
    TRY(VECTOR_PUSH(&enc->memory, enc->flags, added));
    enc->first_flag[order->from] = *index;
    ++*slots_used;
    enc->result->flag_slots = max_u32(enc->result->flag_slots, *slots_used);
  }

  if (!(order->weakness & WEAK_UNFENCED)) enc->flags.at[*index].releases = true;
  return OK;
}

/* An edge from a proxy's send to its receiver. */
typedef struct {
  uint64_t inbox; /* the buffer and the cell that the send writes */
  const edge *order;
} notification;

static int compare_inboxes(const void *left, const void *right) {
  return compare_u64(((const notification *)left)->inbox, ((const notification *)right)->inbox);
}

/* The flags of the proxies' sends come first, in the order of their inboxes. So they do not depend on what else the
 * ranks of a host wait for. */
static status assign_flags(encoder *enc) {
  const plan *lowered = enc->plan;
  VECTOR(notification) notifications = {0};
  VECTOR_EACH (order, lowered->edges) {
    const step *send = &lowered->steps.at[order->from];
    if (!goes_by_proxy(send) || is_drain(lowered, order)) continue;

    const operand *inbox = step_operand(lowered, send, send->sources);
    if (waiting_rank(lowered, order) != inbox->rank)
      return FAIL(ERROR_INTERNAL, "in plan \"%s\", a proxy would signal a rank that it has not sent to", lowered->name);
    TRY(VECTOR_PUSH(&enc->memory, notifications, (notification){pair_key(inbox->buffer, inbox->cell), order}));
  }

  VECTOR_SORT(notifications, compare_inboxes);
  VECTOR_EACH (each, notifications) TRY(assign_flag(enc, each->order));
  VECTOR_EACH (order, lowered->edges) TRY(assign_flag(enc, order));
  return OK;
}

static bytecode_operand flag_operand(uint32_t rank, uint32_t slot) {
  return (bytecode_operand){.rank = (uint16_t)rank, .space = SPACE_FLAG, .chunk = slot};
}

static status encode_wait(encoder *enc, const edge *order) {
  const plan *lowered = enc->plan;
  const step *awaited = &lowered->steps.at[order->from];
  const step *waiting = &lowered->steps.at[order->to];
  if (is_entry(lowered, order)) return OK;

  if (is_drain(lowered, order)) {
    const uint32_t receiver = step_operand(lowered, awaited, awaited->sources)->rank;
    const instruction drain = {.opcode = OPCODE_DRAIN, .step = order->to};
    return add_or_join(enc, waiting->lane, drain, flag_operand(receiver, 0));
  }

  const step_flag *flag = &enc->flags.at[map_get(&enc->flag_index, order->from, waiting_rank(lowered, order))];
  const instruction wait = {.opcode = OPCODE_WAIT, .step = order->to};
  bytecode_operand slot = flag_operand(awaited_rank(lowered, order), flag->slot);
  slot.networked = goes_by_proxy(awaited);
  return add_or_join(enc, waiting->lane, wait, slot);
}

static status encode_signals(encoder *enc, uint32_t index) {
  const step *current = &enc->plan->steps.at[index];
  const uint32_t rank = step_rank(enc->plan, current);
  for (uint32_t i = enc->first_flag[index]; i != NONE; i = enc->flags.at[i].next) {
    const step_flag *flag = &enc->flags.at[i];
    instruction op = {.opcode = goes_by_proxy(current) ? OPCODE_NOTIFY : OPCODE_POST, .step = index};
    if (flag->releases) op.flags |= POST_RELEASE;
    if (flag->rank != rank) op.flags |= POST_REMOTE;

    TRY(add_or_join(enc, current->lane, op, flag_operand(flag->rank, flag->slot)));
    if (goes_by_proxy(current)) enc->result->ranks[rank].requests++;
  }
  return OK;
}

/* Moves. */

/* The cells of a step that one instruction moves: whole chunks, or a part of one. */
typedef struct {
  uint32_t step;
  uint32_t offset, cells;
} move_piece;

/* A reader of packets names their writer, so that a wait that fails can say for whom it waited. */
static status note_packet_writers(encoder *enc, const step *current) {
  for (uint32_t i = current->sources; i < step_operand_count(current); i++) {
    const operand *written = step_operand(enc->plan, current, i);
    if (written->buffer != BUFFER_PACKETS) continue;
    for (uint32_t k = 0; k < current->cells; k++) {
      uint32_t *writer;
      TRY(map_slot(&enc->memory, &enc->packet_writers, written->rank, written->cell + k, &writer));
      if (*writer == NONE) *writer = step_rank(enc->plan, current);
    }
  }
  return OK;
}

/* In offsets, to send to a peer's scratch is to have one's own written by the rank at the opposite offset. */
static status note_networked_cells(encoder *enc, const step *send) {
  const plan *lowered = enc->plan;
  for (uint32_t i = 0; i < step_operand_count(send); i++) {
    const operand *named = step_operand(lowered, send, i);
    const uint32_t sender =
        is_in_offsets(lowered) ? grid_opposite(lowered->grid, named->rank) : step_rank(lowered, send);

    for (uint32_t k = 0; k < send->cells; k++) {
      uint32_t *known;
      TRY(map_slot(&enc->memory, &enc->networked, written_rank(lowered, named->rank),
                   pair_key(named->buffer, named->cell + k), &known));
      *known = sender;
    }
  }
  return OK;
}

/* The rank whose proxy sends a cell of a step's own rank, or NONE if the cell does not cross the network. */
static uint32_t network_sender_of(const encoder *enc, const step *current, const operand *named, uint32_t cell) {
  const bool is_own = named->rank == step_rank(enc->plan, current);
  return is_own ? map_get(&enc->networked, named->rank, pair_key(named->buffer, cell)) : NONE;
}

static bytecode_operand operand_of_piece(const encoder *enc, move_piece piece, uint32_t position) {
  const plan *lowered = enc->plan;
  const step *current = &lowered->steps.at[piece.step];
  const operand *named = step_operand(lowered, current, position);
  const uint32_t cell = named->cell + piece.offset;
  const uint32_t chunk = cell / lowered->chunk_cells;
  bytecode_operand word = {
      .rank = (uint16_t)named->rank, .space = SPACE_INPUT + named->buffer, .chunk = chunk, .shadow = NONE};

  if (is_user_buffer(named->buffer)) {
    word.segment = chunk / lowered->segment_chunks;
    word.chunk = chunk % lowered->segment_chunks;
  }
  /* The shadows follow the rank's own scratch. */
  if (named->buffer == enc->shadowed) word.shadow = lowered->buffers[named->rank].chunks[BUFFER_SCRATCH] + chunk;

  const uint32_t sender = network_sender_of(enc, current, named, cell);
  word.networked = sender != NONE;
  if (word.networked && position < current->sources) word.writer = sender;
  if (goes_by_proxy(current)) word.writer = named->rank;

  if (position < current->sources) {
    const uint8_t *marks = marks_of(&enc->flow->marks, current, piece.step, piece.offset);
    word.raw = (marks[position] & MARK_RAW_INPUT) != 0;
    if (named->buffer == BUFFER_PACKETS) word.writer = map_get(&enc->packet_writers, named->rank, cell);
  }
  return word;
}

static instruction instruction_of_piece(const encoder *enc, move_piece piece) {
  const plan *lowered = enc->plan;
  const step *current = &lowered->steps.at[piece.step];
  instruction op = {.opcode = goes_by_proxy(current) ? OPCODE_SEND : OPCODE_MOVE,
                    .sources = current->sources,
                    .operands = step_operand_count(current),
                    .chunks = (uint32_t)divide_up(piece.cells, lowered->chunk_cells),
                    .step = piece.step};

  const uint8_t *marks = marks_of(&enc->flow->marks, current, piece.step, piece.offset);
  if (marks[current->sources] & MARK_FULL_SUM) op.flags |= MOVE_FULL_SUM;
  for (uint32_t i = 0; i < op.operands; i++)
    if (step_operand(lowered, current, i)->buffer == BUFFER_PACKETS) op.flags |= MOVE_PACKETS;
  if (piece.cells < lowered->chunk_cells) op.flags |= MOVE_PARTIAL;
  if (current->in_switch & SWITCH_LOAD) op.flags |= MOVE_SWITCH_LOAD;
  if (current->in_switch & SWITCH_STORE) op.flags |= MOVE_SWITCH_STORE;
  if (piece.cells == lowered->chunk_cells && !(op.flags & (MOVE_PACKETS | MOVE_IN_SWITCH))) op.flags |= MOVE_ONE_CHUNK;
  return op;
}

/* All operands of a step start at the same cell of their chunks. */
static uint32_t cell_within_chunk(const plan *lowered, const step *current, uint32_t offset) {
  return (step_operand(lowered, current, 0)->cell + offset) % lowered->chunk_cells;
}

static cell_range range_of_piece(const plan *lowered, move_piece piece) {
  const uint32_t first = cell_within_chunk(lowered, &lowered->steps.at[piece.step], piece.offset);
  const uint32_t end = first + piece.cells;
  return (cell_range){.first_cell = first,
                      .first_start = lowered->cell_starts[first],
                      .end_cell = end,
                      .end_start = lowered->cell_starts[end % lowered->chunk_cells]};
}

static status encode_piece(encoder *enc, move_piece piece) {
  const step *current = &enc->plan->steps.at[piece.step];
  const instruction op = instruction_of_piece(enc, piece);
  const bool has_packets = op.flags & MOVE_PACKETS;
  /* A move without destinations does nothing, unless it waits for packets. */
  if (!current->destinations && !has_packets) return OK;

  lane_builder *code = &enc->lanes[current->lane];
  TRY(begin_instruction(enc, code, op));
  if (op.flags & MOVE_PARTIAL)
    TRY(extend_instruction(enc, code, (code_word){.range = range_of_piece(enc->plan, piece)}));
  for (uint32_t i = 0; i < op.operands; i++) {
    bytecode_operand word = operand_of_piece(enc, piece, i);
    TRY(add_operand(enc, code, word));
    if (is_user_operand(word)) enc->result->ranks[word.rank].uses[word.space - SPACE_INPUT] = true;
  }

  rank_program *own = &enc->result->ranks[step_rank(enc->plan, current)];
  own->widest_move = max_u32(own->widest_move, has_packets ? 2 * op.chunks : op.chunks);
  if (goes_by_proxy(current)) own->requests++;
  if (current->in_switch) own->uses_switch = true;
  return OK;
}

/* A piece ends where a user operand enters another segment, or where the verifier's marks change. */
static bool starts_piece(const encoder *enc, uint32_t index, uint32_t offset) {
  const plan *lowered = enc->plan;
  const step *current = &lowered->steps.at[index];
  const uint32_t segment_cells = lowered->segment_chunks * lowered->chunk_cells;
  for (uint32_t i = 0; i < step_operand_count(current); i++) {
    const operand *named = step_operand(lowered, current, i);
    if (is_user_buffer(named->buffer) && (named->cell + offset) % segment_cells == 0) return true;
  }

  const uint8_t *marks_before = marks_of(&enc->flow->marks, current, index, offset - 1);
  const uint8_t *marks = marks_of(&enc->flow->marks, current, index, offset);
  return memcmp(marks_before, marks, current->sources + 1U) != 0;
}

/* The longest piece that starts at `offset`. */
static move_piece piece_at(const encoder *enc, uint32_t index, uint32_t offset) {
  const step *current = &enc->plan->steps.at[index];
  const uint32_t chunk_cells = enc->plan->chunk_cells;
  const uint32_t within = cell_within_chunk(enc->plan, current, offset);
  uint32_t max_cells = current->cells - offset;
  if (within) max_cells = min_u32(max_cells, chunk_cells - within);

  uint32_t cells = 1;
  while (cells < max_cells && !starts_piece(enc, index, offset + cells)) cells++;
  if (cells > chunk_cells) cells -= cells % chunk_cells;
  return (move_piece){.step = index, .offset = offset, .cells = cells};
}

static status encode_move(encoder *enc, uint32_t index) {
  const step *current = &enc->plan->steps.at[index];
  uint32_t offset = 0;
  while (offset < current->cells) {
    const move_piece piece = piece_at(enc, index, offset);
    TRY(encode_piece(enc, piece));
    offset += piece.cells;
  }
  return note_packet_writers(enc, current);
}

/* The whole program. */

static status encode_step(encoder *enc, uint32_t index) {
  enc->result->places[index] = enc->plan->steps.at[index].place;
  for (uint32_t i = enc->incoming.first[index]; i < enc->incoming.first[index + 1]; i++)
    TRY(encode_wait(enc, &enc->incoming.at[i]));
  TRY(encode_move(enc, index));
  return encode_signals(enc, index);
}

/* Lays each rank's lanes side by side. At least one word of zeros follows each, and that is its END. */
static status assemble(encoder *enc) {
  const plan *lowered = enc->plan;
  program *result = enc->result;
  for (uint32_t lane_index = 0; lane_index < lowered->lanes.count; lane_index++) {
    rank_program *own = &result->ranks[lowered->lanes.at[lane_index].rank];
    own->lanes++;
    own->lane_words = max_u32(own->lane_words, enc->lanes[lane_index].words.count + 1);
    result->max_lanes = max_u32(result->max_lanes, own->lanes);
  }

  const lane_builder *built = enc->lanes;
  for (rank_program *own = result->ranks; own < result->ranks + written_ranks(lowered); own++) {
    TRY(ARENA_NEW(&result->memory, own->code, (size_t)own->lanes * own->lane_words));
    for (size_t i = 0; i < own->lanes; i++)
      memcpy(own->code + i * own->lane_words, built[i].words.at, built[i].words.count * sizeof(code_word));
    built += own->lanes;
  }
  return OK;
}

/* In place, the chunks of the inner buffer count towards the outer one, since the code names only that. */
static void measure_user_buffers(const plan *lowered, placement where, uint32_t rank, rank_program *own) {
  for (buffer_kind buffer = BUFFER_INPUT; buffer <= BUFFER_OUTPUT; buffer++) {
    const operand start = plan_resolve(lowered, where, (operand){.rank = rank, .buffer = buffer});
    const uint32_t end = start.cell / lowered->chunk_cells + lowered->buffers[rank].chunks[buffer];
    own->user_chunks[start.buffer] = max_u32(own->user_chunks[start.buffer], end);
  }
}

/* Where a short chunk may hold a longer one's data for a while, each chunk of the written buffer gets a shadow. */
static void measure_buffers(encoder *enc, placement where) {
  const plan *lowered = enc->plan;
  program *result = enc->result;
  const bool has_shadows = enc->flow->borrows_short_chunks;
  const buffer_kind written = plan_resolve(lowered, where, (operand){.buffer = BUFFER_OUTPUT}).buffer;
  enc->shadowed = has_shadows ? written : BUFFER_KINDS;

  for (uint32_t rank = 0; rank < written_ranks(lowered); rank++) {
    const uint32_t *chunks = lowered->buffers[rank].chunks;
    const uint32_t shadows = has_shadows ? chunks[written] : 0;
    result->scratch_chunks = max_u32(result->scratch_chunks, chunks[BUFFER_SCRATCH] + shadows);
    result->packet_chunks = max_u32(result->packet_chunks, chunks[BUFFER_PACKETS]);
    measure_user_buffers(lowered, where, rank, &result->ranks[rank]);
  }
}

static status encode_all(encoder *enc, placement where) {
  const plan *lowered = enc->plan;
  program *result = enc->result;
  result->rank_count = written_ranks(lowered);
  result->grid = lowered->grid;
  result->steps = lowered->steps.count;
  result->segment_chunks = lowered->segment_chunks;
  result->chunk_cells = lowered->chunk_cells;
  TRY(ARENA_NEW(&result->memory, result->ranks, written_ranks(lowered)));
  TRY(ARENA_NEW(&result->memory, result->places, lowered->steps.count));
  measure_buffers(enc, where);

  TRY(ARENA_NEW(&enc->memory, enc->lanes, lowered->lanes.count));
  TRY(ARENA_NEW(&enc->memory, enc->slots_used, written_ranks(lowered)));
  TRY(ARENA_INDICES(&enc->memory, enc->first_flag, lowered->steps.count));
  TRY(plan_incoming_edges(&enc->memory, lowered, &enc->incoming));
  TRY(assign_flags(enc));
  VECTOR_EACH (each_step, lowered->steps)
    if (goes_by_proxy(each_step)) TRY(note_networked_cells(enc, each_step));

  TRY(encode_credits(enc));
  for (uint32_t index = 0; index < lowered->steps.count; index++) TRY(encode_step(enc, index));
  return assemble(enc);
}

status encode(const plan *lowered, placement where, const dataflow *flow, program *result) {
  encoder enc = {.plan = lowered, .flow = flow, .result = result};
  status outcome = encode_all(&enc, where);
  arena_free(&enc.memory);
  return outcome;
}
