#include "tests/interpreter/assembler.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler-tools/prove.h"
#include "interpreter/isa/checker.h"
#include "tests/support/cases.h"

enum { MAX_ASSEMBLED_LANES = 20, MAX_LANE_WORDS = 2 * WINDOW_WORDS };

/* The lanes of one rank. */
typedef struct {
  program *result;
  uint32_t rank;
  code_word (*lanes)[MAX_LANE_WORDS];
  code_word *next;      /* the present lane's first free word */
  code_word *latest;    /* its last instruction */
  bool in_destinations; /* of that instruction */
} assembler;

static rank_program *own_program(const assembler *state) { return &state->result->ranks[state->rank]; }

static void begin_instruction(assembler *state, opcode code) {
  state->latest = state->next++;
  state->in_destinations = false;
  state->latest->op = (instruction){.opcode = code, .step = NONE};
  if (opcode_takes(code, OPERANDS_DATA)) state->latest->op.chunks = 1;
  if (code != OPCODE_SKIP) return;

  const code_word *lane_start = state->lanes[own_program(state)->lanes - 1];
  state->latest->op.operands = (uint32_t)(lane_start + WINDOW_WORDS - state->next);
  state->next += state->latest->op.operands;
}

static void add_operand(assembler *state, uint32_t rank, operand_space space, uint32_t chunk) {
  instruction *op = &state->latest->op;
  bytecode_operand added = {
      .space = space, .rank = rank, .back = state->next - state->latest, .chunk = chunk, .shadow = NONE};
  if (is_user_operand(added)) {
    added.segment = chunk / state->result->segment_chunks;
    added.chunk = chunk % state->result->segment_chunks;
  } else if (space == SPACE_PACKETS || op->opcode == OPCODE_SEND) {
    added.writer = rank;
  }
  added.networked = op->opcode == OPCODE_SEND && !state->in_destinations;
  state->next->operand = added;
  state->next++;

  op->operands++;
  if (moves_data(*op) && !state->in_destinations) op->sources++;
  if (space == SPACE_PACKETS) op->flags |= MOVE_PACKETS;
  if (opcode_has(op->opcode, TRAIT_RAISES) && rank != state->rank) op->flags |= POST_REMOTE;
}

static void begin_lane(assembler *state) {
  assert_true(own_program(state)->lanes < MAX_ASSEMBLED_LANES);
  state->next = state->lanes[own_program(state)->lanes++];
  begin_instruction(state, OPCODE_CREDIT);
  for (uint32_t rank = 0; rank < state->result->rank_count; rank++) add_operand(state, rank, SPACE_CREDIT, 0);
}

static uint32_t number_at(const char *text) { return (uint32_t)strtoul(text, NULL, 10); }

static void read_operand(assembler *state, const char *word) {
  static const char letters[] = "iospfc"; /* in the order of the spaces */
  const char *letter = strchr(word, ':') + 1;
  operand_space space = SPACE_INPUT + (uint32_t)(strchr(letters, *letter) - letters);
  add_operand(state, number_at(word), space, number_at(strchr(word, '[') + 1));
}

static opcode opcode_named(const char *word) {
  for (uint32_t code = 0; code < OPCODE_COUNT; code++)
    if (strcmp(word, opcode_mnemonic(code)) == 0) return code;
  fail_msg("the assembler does not know \"%s\"", word);
  return OPCODE_END;
}

static void read_word(assembler *state, const char *word) {
  if (strchr(word, ':')) {
    read_operand(state, word);
  } else if (strchr(word, '=')) {
    state->latest->op.chunks = number_at(strchr(word, '=') + 1);
  } else if (strcmp(word, "->") == 0) {
    state->in_destinations = true;
  } else if (strcmp(word, "release") == 0) {
    state->latest->op.flags |= POST_RELEASE;
  } else if (strcmp(word, "partial") == 0) {
    state->latest->op.flags |= MOVE_PARTIAL;
    state->next->range = (cell_range){.end_cell = 1, .end_start = UINT32_MAX / 2};
    state->next++;
  } else if (strcmp(word, "shadow") == 0) {
    state->next[-1].operand.shadow = 0;
  } else if (strcmp(word, "lane") == 0) {
    begin_lane(state);
  } else {
    begin_instruction(state, opcode_named(word));
  }
}

static void raise_to(uint32_t *bound, uint32_t needed) { *bound = max_u32(*bound, needed); }

static void make_room_for(program *result, bytecode_operand named, uint32_t chunks) {
  if (is_user_operand(named)) {
    uint32_t end = named.segment * result->segment_chunks + named.chunk + chunks;
    raise_to(&result->ranks[named.rank].user_chunks[named.space - SPACE_INPUT], end);
    if (named.shadow != NONE) raise_to(&result->scratch_chunks, named.shadow + chunks);
  }
  if (named.space == SPACE_SCRATCH) raise_to(&result->scratch_chunks, named.chunk + chunks);
  if (named.space == SPACE_PACKETS) raise_to(&result->packet_chunks, named.chunk + chunks);
  if (named.space == SPACE_FLAG) raise_to(&result->flag_slots, named.chunk + 1);
}

/* Fills in what follows from whole instructions, and returns the lane's words with its END. */
static uint32_t finish_lane(program *result, code_word *lane_start) {
  code_word *at = lane_start;
  while (at->op.opcode != OPCODE_END) {
    if (moves_data(at->op) && at->op.chunks == 1 && !at->op.flags) at->op.flags = MOVE_ONE_CHUNK;
    for (const code_word *word = first_operand(at); word < next_instruction(at); word++)
      make_room_for(result, word->operand, at->op.chunks);
    at += next_instruction(at) - at;
  }
  return (uint32_t)(at - lane_start) + 1;
}

static void *allocate(program *result, size_t count, size_t size) {
  void *memory = arena_allocate(&result->memory, count, size);
  if (!memory) abort();
  return memory;
}

static void assemble_rank(program *result, uint32_t rank, const char *text) {
  assembler state = {.result = result, .rank = rank};
  state.lanes = allocate(result, MAX_ASSEMBLED_LANES, sizeof *state.lanes);
  begin_lane(&state);

  char *rest = arena_print(&result->memory, "%s", text ? text : "");
  for (const char *word = strtok_r(rest, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) read_word(&state, word);

  rank_program *own = own_program(&state);
  for (uint32_t i = 0; i < own->lanes; i++) raise_to(&own->lane_words, finish_lane(result, state.lanes[i]));
  own->code = allocate(result, (size_t)own->lanes * own->lane_words, sizeof *own->code);
  for (size_t i = 0; i < own->lanes; i++)
    memcpy(own->code + i * own->lane_words, state.lanes[i], own->lane_words * sizeof(code_word));
}

program assemble(assembly source) {
  program result = {.rank_count = source.rank_count ? source.rank_count : 2,
                    .segment_chunks = max_u32(source.segment_chunks, 1),
                    .chunk_cells = max_u32(source.chunk_cells, 1)};
  result.ranks = allocate(&result, result.rank_count, sizeof *result.ranks);
  for (uint32_t rank = 0; rank < result.rank_count; rank++)
    assemble_rank(&result, rank, rank < MAX_WRITTEN_RANKS ? source.ranks[rank] : NULL);

  const code_bounds bounds = program_bounds(&result);
  EXPECT_OK(check_bytecode(result.ranks, &bounds));
  EXPECT_OK(prove_properties(&result));
  return result;
}

void append(assembly_text *to, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  to->length += (size_t)vsnprintf(to->text + to->length, sizeof to->text - to->length, format, arguments);
  va_end(arguments);
  assert_true(to->length < sizeof to->text);
}
