#include "compiler-tools/prove.h"

typedef bool instruction_test(const code_word *at, uint32_t rank);

static bool holds_in_rank(const program *code, uint32_t rank, instruction_test *test) {
  const rank_program *own = &code->ranks[rank];
  for (uint32_t lane_index = 0; lane_index < own->lanes; lane_index++)
    for (const code_word *at = lane_code(own, lane_index); at->op.opcode != OPCODE_END; at = next_instruction(at))
      if (!test(at, rank)) return false;
  return true;
}

static bool holds_in_program(const program *code, instruction_test *test) {
  for (uint32_t rank = 0; rank < code->rank_count; rank++)
    if (!holds_in_rank(code, rank, test)) return false;
  return true;
}

static bool needs_no_proxy(const code_word *at, uint32_t rank) {
  (void)rank;
  return !opcode_needs_proxy(at->op.opcode);
}

static bool stays_in_one_chunk(const code_word *at, uint32_t rank) {
  (void)rank;
  return !moves_data(at->op) || at->op.chunks == 1;
}

static bool is_move_of_one_whole_chunk(const code_word *at) {
  return at->op.opcode == OPCODE_MOVE && at->op.chunks == 1 && !(at->op.flags & MOVE_PARTIAL);
}

static bool is_in_peers_buffer(bytecode_operand named, uint32_t rank) {
  return is_user_operand(named) && named.rank != rank;
}

/* PROPERTY_PACKETS_ONLY.
 *
 * The verifier has shown that lanes, packets and flags order every two accesses that conflict. A rank of this shape has
 * no flags, and data never changes its position within a chunk, so both accesses and every link between them lie at one
 * position. A thread that keeps its lane's order at its own position therefore keeps all the order that is needed.
 * It may also load a move's user source before that move's packets have come: a packet publishes no other write, so the
 * verifier has not let that load depend on it. */

static bool leaves_peers_buffers_alone(const code_word *at, uint32_t rank) {
  for (const code_word *word = first_operand(at); word < next_instruction(at); word++)
    if (is_in_peers_buffer(word->operand, rank)) return false;
  return true;
}

/* Whether the operands are packets of one host, but for at most one that lies in a user buffer and has no shadow. */
static bool are_packets_but_one(const code_word *operands, uint32_t count) {
  uint32_t in_user_buffers = 0;
  for (uint32_t i = 0; i < count; i++) {
    bytecode_operand named = operands[i].operand;
    if (named.space == SPACE_PACKETS && !named.networked) continue;
    if (!is_user_operand(named) || named.shadow != NONE) return false;
    in_user_buffers++;
  }
  return in_user_buffers <= 1;
}

static bool is_packet_move(const code_word *at, uint32_t rank) {
  if (!is_move_of_one_whole_chunk(at)) return false;

  const code_word *sources = first_operand(at);
  for (uint32_t i = 0; i < at->op.sources; i++)
    if (sources[i].operand.rank != rank) return false;

  const code_word *destinations = sources + at->op.sources;
  return are_packets_but_one(sources, at->op.sources) &&
         are_packets_but_one(destinations, at->op.operands - at->op.sources);
}

/* The checker has made sure that each lane begins with a credit instruction. */
static bool has_packet_lanes(const rank_program *own, uint32_t rank) {
  for (uint32_t lane_index = 0; lane_index < own->lanes; lane_index++) {
    const code_word *after_credits = next_instruction(lane_code(own, lane_index));
    for (const code_word *at = after_credits; at->op.opcode != OPCODE_END; at = next_instruction(at))
      if (!is_packet_move(at, rank)) return false;
  }
  return true;
}

/* With cells, the general kernel pads a short chunk of packets to a vector for each cell, and would wait for padding
 * that the packet kernel does not send. */
static void prove_packets_only(program *code) {
  if (code->chunk_cells > 1 || !holds_in_program(code, leaves_peers_buffers_alone)) return;
  for (uint32_t rank = 0; rank < code->rank_count; rank++)
    if (has_packet_lanes(&code->ranks[rank], rank)) code->ranks[rank].properties |= PROPERTY_PACKETS_ONLY;
}

/* PROPERTY_UNORDERED_DIRECT.
 *
 * The direct kernel's blocks take tiles of all moves, while a peer's replicas may take shares of each chunk. A flag
 * from one block then says nothing of any particular bytes, and only the entries and the end of a launch order
 * anything. So the order that the verifier has relied on is of no use here. No two moves may conflict at all, and each
 * owner of a buffer must hear from every block that may have touched it. */

/* The moves that have touched one chunk so far. */
typedef struct {
  const code_word *first_move; /* or NULL */
  bool is_shared, is_written;
} chunk_use;

typedef struct {
  arena memory;
  program *code;
  chunk_use **chunks;   /* by rank: those of its input, and then those of its output */
  bool *is_owed_signal; /* by rank: the present lane has touched its buffers, and has not signalled it since */
} direct_proof;

static bool moves_only_whole_user_chunks(const code_word *at, uint32_t rank) {
  (void)rank;
  if (!moves_data(at->op)) return true;
  for (const code_word *word = first_operand(at); word < next_instruction(at); word++)
    if (!is_user_operand(word->operand)) return false;
  return is_move_of_one_whole_chunk(at);
}

/* The checker has made sure that a chunk has only one name, also in place. */
static chunk_use *use_of(const direct_proof *proof, bytecode_operand named) {
  const program *code = proof->code;
  size_t first = named.space == SPACE_OUTPUT ? code->ranks[named.rank].user_chunks[BUFFER_INPUT] : 0;
  return &proof->chunks[named.rank][first + (size_t)named.segment * code->segment_chunks + named.chunk];
}

/* Notes the move's accesses, and returns whether none of them conflicts with another move's. */
static bool add_accesses(direct_proof *proof, const code_word *move) {
  for (uint32_t i = 0; i < move->op.operands; i++) {
    chunk_use *use = use_of(proof, first_operand(move)[i].operand);
    if (!use->first_move) use->first_move = move;
    if (use->first_move != move) use->is_shared = true;
    if (i >= move->op.sources) use->is_written = true;
    if (use->is_shared && use->is_written) return false;
  }
  return true;
}

static bool has_no_conflict(direct_proof *proof, const code_word *lane_start) {
  for (const code_word *at = lane_start; at->op.opcode != OPCODE_END; at = next_instruction(at))
    if (at->op.opcode == OPCODE_MOVE && !add_accesses(proof, at)) return false;
  return true;
}

/* Whether the lane signals each peer after it last touches that peer's buffers. The checker has made sure that the peer
 * waits for the signal. */
static bool signals_each_owner(direct_proof *proof, const code_word *lane_start, uint32_t rank) {
  uint32_t signals_owed = 0;
  for (const code_word *at = lane_start; at->op.opcode != OPCODE_END; at = next_instruction(at)) {
    for (const code_word *word = first_operand(at); word < next_instruction(at); word++) {
      bool *is_owed = &proof->is_owed_signal[word->operand.rank];
      if (is_in_peers_buffer(word->operand, rank) && !*is_owed) {
        *is_owed = true;
        signals_owed++;
      } else if (at->op.opcode == OPCODE_POST && *is_owed) {
        *is_owed = false;
        signals_owed--;
      }
    }
  }
  return signals_owed == 0;
}

static bool needs_no_order(direct_proof *proof) {
  for (uint32_t rank = 0; rank < proof->code->rank_count; rank++) {
    const rank_program *own = &proof->code->ranks[rank];
    for (uint32_t lane_index = 0; lane_index < own->lanes; lane_index++) {
      const code_word *lane_start = lane_code(own, lane_index);
      if (!has_no_conflict(proof, lane_start) || !signals_each_owner(proof, lane_start, rank)) return false;
    }
  }
  return true;
}

static bool has_shadows(const code_word *move) {
  for (const code_word *word = first_operand(move); word < next_instruction(move); word++)
    if (word->operand.shadow != NONE) return true;
  return false;
}

/* An instruction has at most MAX_OPERANDS operands, so comparing them in pairs stays cheap. */
static bool names_distinct_peers(const code_word *at, uint32_t rank) {
  for (const code_word *word = first_operand(at); word < next_instruction(at); word++) {
    if (word->operand.rank == rank) return false;
    for (const code_word *earlier = first_operand(at); earlier < word; earlier++)
      if (earlier->operand.rank == word->operand.rank) return false;
  }
  return true;
}

static bool has_direct_lane(const rank_program *own, uint32_t rank) {
  if (own->lanes != 1) return false;

  const code_word *at = next_instruction(own->code);
  while (at->op.opcode == OPCODE_MOVE && !has_shadows(at)) at = next_instruction(at);
  if (at->op.opcode == OPCODE_POST && names_distinct_peers(at, rank)) at = next_instruction(at);
  if (at->op.opcode == OPCODE_WAIT && names_distinct_peers(at, rank)) at = next_instruction(at);
  return at->op.opcode == OPCODE_END;
}

static status prove_unordered_direct(direct_proof *proof) {
  program *code = proof->code;
  if (!holds_in_program(code, moves_only_whole_user_chunks)) return OK;

  TRY(ARENA_NEW(&proof->memory, proof->is_owed_signal, code->rank_count));
  TRY(ARENA_NEW(&proof->memory, proof->chunks, code->rank_count));
  for (uint32_t rank = 0; rank < code->rank_count; rank++) {
    const uint32_t *chunks = code->ranks[rank].user_chunks;
    TRY(ARENA_NEW(&proof->memory, proof->chunks[rank], (size_t)chunks[BUFFER_INPUT] + chunks[BUFFER_OUTPUT]));
  }
  if (!needs_no_order(proof)) return OK;

  for (uint32_t rank = 0; rank < code->rank_count; rank++)
    if (has_direct_lane(&code->ranks[rank], rank)) code->ranks[rank].properties |= PROPERTY_UNORDERED_DIRECT;
  return OK;
}

/* PROPERTY_IMPLIES_CREDITS.
 *
 * A replica has the same part of each half in all passes of a call, and no other replica touches that. The checker has
 * made sure that each signal is waited for. So a lane that has finished pass n + 1 has acquired a flag of that pass
 * from its replica on every other rank, which had finished pass n by then. That is all that a credit for pass n + 2
 * says. */

static bool releases_to_all_others(const program *code, uint32_t rank) {
  for (const code_word *at = code->ranks[rank].code; at->op.opcode != OPCODE_END; at = next_instruction(at)) {
    const bool releases = at->op.opcode == OPCODE_POST && at->op.flags & POST_RELEASE;
    if (releases && at->op.operands == code->rank_count - 1 && names_distinct_peers(at, rank)) return true;
  }
  return false;
}

static void prove_implied_credits(program *code) {
  for (uint32_t rank = 0; rank < code->rank_count; rank++) {
    const rank_program *own = &code->ranks[rank];
    if (own->lanes != 1 || !(own->properties & PROPERTY_NO_PROXY) || !releases_to_all_others(code, rank)) return;
  }
  for (uint32_t rank = 0; rank < code->rank_count; rank++) code->ranks[rank].properties |= PROPERTY_IMPLIES_CREDITS;
}

status prove_properties(program *code) {
  for (uint32_t rank = 0; rank < code->rank_count; rank++) {
    rank_program *own = &code->ranks[rank];
    own->properties = 0;
    if (holds_in_rank(code, rank, needs_no_proxy)) own->properties |= PROPERTY_NO_PROXY;
    if (own->lane_words <= WINDOW_WORDS) own->properties |= PROPERTY_ONE_WINDOW;
    if (holds_in_rank(code, rank, stays_in_one_chunk)) own->properties |= PROPERTY_ONE_CHUNK_MOVES;
  }

  /* The other properties concern the ranks of one host, and code in offsets serves several. */
  if (grid_points(code->grid)) return OK;
  prove_implied_credits(code);
  prove_packets_only(code);

  direct_proof proof = {.code = code};
  status result = prove_unordered_direct(&proof);
  arena_free(&proof.memory);
  return result;
}
