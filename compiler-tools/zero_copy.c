/* A move's copy into an outbox is left out if all of these hold:
 *
 * 1. The move only copies one whole chunk of the rank's input or output.
 * 2. No instruction of any rank writes that chunk.
 * 3. The only other instructions that name the outbox are sends of all of it, which follow the move with no wait or
 *    move in between. No other rank of the host names scratch that is networked, and one of another host could write it
 *    between the two only by a race, which the verifier has ruled out.
 * 4. A drain follows them in the lane.
 *
 * By 1 and 3 the sends carry the chunk's bytes, and nothing else needs the outbox. By 2 the chunk keeps those bytes
 * until the rank's pass ends, and by 4 the proxy has read them by then. */
#include "compiler-tools/zero_copy.h"

#include <string.h>

#include "support/map.h"

typedef struct {
  arena *memory;
  uint32_t rank;
  map written;        /* the rank's user chunks that some move writes */
  uint32_t *mentions; /* by chunk of the rank's scratch, the operands that cover it */
} survey;

static bool is_own_scratch(const survey *seen, bytecode_operand named) {
  return named.space == SPACE_SCRATCH && named.rank == seen->rank;
}

static status note_operands(survey *seen, const code_word *at) {
  for (uint32_t i = 0; i < at->op.operands; i++) {
    const bytecode_operand named = first_operand(at)[i].operand;
    for (uint32_t chunk = named.chunk; chunk < named.chunk + at->op.chunks; chunk++) {
      if (is_own_scratch(seen, named)) seen->mentions[chunk]++;
      if (!is_user_operand(named) || named.rank != seen->rank || i < at->op.sources) continue;

      uint32_t *mark;
      TRY(map_slot(seen->memory, &seen->written, named.space, pair_key(named.segment, chunk), &mark));
      *mark = 0;
    }
  }
  return OK;
}

static status note_code(survey *seen, const rank_program *of_rank) {
  for (uint32_t lane_index = 0; lane_index < of_rank->lanes; lane_index++)
    for (const code_word *at = lane_code(of_rank, lane_index); at->op.opcode != OPCODE_END; at = next_instruction(at))
      if (moves_data(at->op)) TRY(note_operands(seen, at));
  return OK;
}

/* In a plan in offsets the other ranks may have no code yet, but its buffers are private. */
static status take_survey(survey *seen, const program *code) {
  TRY(ARENA_NEW(seen->memory, seen->mentions, code->scratch_chunks));
  if (code->binding.in_offsets) return note_code(seen, &code->ranks[seen->rank]);

  for (uint32_t rank = 0; rank < code->rank_count; rank++) TRY(note_code(seen, &code->ranks[rank]));
  return OK;
}

/* Clauses 1 and 2. */
static bool copies_constant_chunk(const survey *seen, const code_word *at) {
  if (at->op.opcode != OPCODE_MOVE || at->op.flags != MOVE_ONE_CHUNK || at->op.sources != 1) return false;

  const bytecode_operand source = first_operand(at)->operand;
  if (!is_user_operand(source) || source.rank != seen->rank || source.shadow != NONE) return false;
  return map_get(&seen->written, source.space, pair_key(source.segment, source.chunk)) == NONE;
}

static bool sends_outbox(const code_word *at, const code_word *outbox) {
  return at->op.opcode == OPCODE_SEND && at->op.flags == MOVE_ONE_CHUNK &&
         first_operand(at)->operand.chunk == outbox->operand.chunk;
}

static bool only_tells_peers(instruction op) {
  return op.opcode == OPCODE_SEND || op.opcode == OPCODE_NOTIFY || op.opcode == OPCODE_POST || op.opcode == OPCODE_SKIP;
}

/* Clauses 3 and 4. */
static bool is_only_sent(const survey *seen, const code_word *move, const code_word *outbox,
                         const code_word *last_drain) {
  uint32_t sends = 0;
  for (const code_word *at = next_instruction(move); at < last_drain && only_tells_peers(at->op);
       at = next_instruction(at))
    sends += sends_outbox(at, outbox);
  return sends > 0 && seen->mentions[outbox->operand.chunk] == 1 + sends;
}

/* Returns the destination that the instruction can do without, or NULL. */
static const code_word *find_needless_outbox(const survey *seen, const code_word *at, const code_word *last_drain) {
  if (!copies_constant_chunk(seen, at)) return NULL;
  for (const code_word *word = first_operand(at) + 1; word < next_instruction(at); word++)
    if (is_own_scratch(seen, word->operand) && is_only_sent(seen, at, word, last_drain)) return word;
  return NULL;
}

/* Returns the lane's start if it has no drain. */
static const code_word *find_last_drain(const code_word *lane_start) {
  const code_word *last = lane_start;
  for (const code_word *at = lane_start; at->op.opcode != OPCODE_END; at = next_instruction(at))
    if (at->op.opcode == OPCODE_DRAIN) last = at;
  return last;
}

/* Appends an instruction to a zeroed lane, without the operand `omitted` unless that is NULL, and returns the copy. No
 * instruction grows, so none lies later than it did. */
static code_word *append_instruction(code_word *new_lane, uint32_t *length, const code_word *at,
                                     const code_word *omitted) {
  const uint32_t words = (uint32_t)(next_instruction(at) - at) - (omitted != NULL);
  const uint32_t room = WINDOW_WORDS - *length % WINDOW_WORDS;
  if (words > room) {
    new_lane[*length].op = (instruction){.opcode = OPCODE_SKIP, .operands = room - 1, .step = NONE};
    *length += room;
  }

  code_word *copy = new_lane + *length;
  *length += words;
  uint32_t back = (uint32_t)(first_operand(at) - at);
  memcpy(copy, at, back * sizeof *at);
  if (omitted) copy->op.operands--;

  for (const code_word *word = first_operand(at); word < next_instruction(at); word++) {
    if (word == omitted) continue;
    copy[back] = *word;
    copy[back].operand.back = back;
    back++;
  }
  return copy;
}

static void rewrite_lane(const survey *seen, const code_word *lane_start, code_word *new_lane, bool *sends_from) {
  const code_word *last_drain = find_last_drain(lane_start);
  const code_word *outbox = NULL; /* that the latest move does without */
  bytecode_operand source = {0};  /* of that move */
  uint32_t length = 0;

  for (const code_word *at = lane_start; at->op.opcode != OPCODE_END; at = next_instruction(at)) {
    if (at->op.opcode == OPCODE_SKIP) continue;
    if (at->op.opcode == OPCODE_MOVE) {
      outbox = find_needless_outbox(seen, at, last_drain);
      source = first_operand(at)->operand;
      const bool has_no_destination_left = outbox && at->op.operands == 2;
      if (!has_no_destination_left) append_instruction(new_lane, &length, at, outbox);
      continue;
    }

    /* The move and the send both have their source straight after the instruction. */
    code_word *copy = append_instruction(new_lane, &length, at, NULL);
    if (!outbox || !sends_outbox(at, outbox)) continue;
    copy[1].operand = source;
    sends_from[source.space - SPACE_INPUT] = true;
  }
}

status zero_copy_derive(arena *memory, const program *code, uint32_t rank, zero_copy_form *result) {
  const rank_program *own = &code->ranks[rank];
  *result = (zero_copy_form){0};

  /* With cells, a short slice is padded, so a send could leave its chunk. */
  if (own->properties & PROPERTY_NO_PROXY || code->chunk_cells > 1) return OK;

  survey seen = {.memory = memory, .rank = rank};
  TRY(take_survey(&seen, code));

  code_word *words;
  TRY(ARENA_NEW(memory, words, (size_t)own->lanes * own->lane_words));
  for (uint32_t lane_index = 0; lane_index < own->lanes; lane_index++)
    rewrite_lane(&seen, lane_code(own, lane_index), words + (size_t)lane_index * own->lane_words, result->sends_from);

  if (result->sends_from[BUFFER_INPUT] || result->sends_from[BUFFER_OUTPUT]) result->code = words;
  return OK;
}
