#include "interpreter/isa/checker.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "support/arena.h"

_Static_assert((int)OPCODE_COUNT <= (int)SPACE_INPUT, "a word's first byte tells an instruction from an operand");

/* What has been seen of one slot of one rank's arena. */
typedef struct {
  uint32_t raised_by, awaited_from; /* ranks, or NONE */
} flag_use;

typedef VECTOR(flag_use) flag_uses;

typedef struct {
  arena memory;
  const rank_program *ranks;
  const code_bounds *bounds;
  uint32_t coded_ranks;          /* in `ranks` */
  rank_grid grid;                /* zeroed, unless the code is in offsets */
  flag_uses *flags;              /* by rank, and then by slot */
  const code_word **credit_lane; /* by rank, the latest lane that has waited for its credit */

  /* Where the checker stands. `word` is that of an instruction. */
  uint32_t rank, lane, word;
  const code_word *code;
} checker;

static void describe_fault(const checker *check, const char *format, ...) PRINTF_LIKE(2);

static void describe_fault(const checker *check, const char *format, ...) {
  char fault[ERROR_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(fault, sizeof fault, format, arguments);
  va_end(arguments);

  const char *mnemonic = opcode_mnemonic(check->code[check->word].op.opcode);
  error_set("rank %u, lane %u, word %u (%s): %s", check->rank, check->lane, check->word, mnemonic, fault);
}

/* A fault of the instruction at which the checker stands. */
#define FAULT(check, ...) (describe_fault(check, __VA_ARGS__), ERROR_INTERNAL)

static bool are_zeros(const code_word *words, size_t count) {
  static const code_word zero;
  for (size_t i = 0; i < count; i++)
    if (memcmp(&words[i].op, &zero.op, sizeof zero.op) != 0) return false;
  return true;
}

static bool fits(uint64_t first, uint32_t count, uint32_t limit) { return first + count <= limit; }

static status require_credit(const checker *check, uint32_t rank) {
  if (check->credit_lane[rank] == check->code) return OK;
  return FAULT(check, "the lane has not waited for the credit of rank %u", rank);
}

static status require_space(const checker *check, bytecode_operand named, operand_space space) {
  if (named.space == space) return OK;
  return FAULT(check, "an operand is in space %u, not %u", named.space, space);
}

/* Operands that are data. */

static status check_user_chunks(const checker *check, bytecode_operand named, uint32_t chunks) {
  const code_bounds *bounds = check->bounds;
  if (named.rank >= check->coded_ranks) return FAULT(check, "code in offsets touches the buffer of a peer");
  if (!fits(named.chunk, chunks, bounds->segment_chunks))
    return FAULT(check, "an operand at chunk %u leaves its segment", named.chunk);

  uint64_t first = (uint64_t)named.segment * bounds->segment_chunks + named.chunk;
  if (!fits(first, chunks, check->ranks[named.rank].user_chunks[named.space - SPACE_INPUT]))
    return FAULT(check, "an operand in segment %u leaves the buffer of rank %u", named.segment, named.rank);

  if (named.shadow != NONE && !fits(named.shadow, chunks, bounds->scratch_chunks))
    return FAULT(check, "a shadow at chunk %u leaves the scratch", named.shadow);
  return OK;
}

static status check_data_operand(const checker *check, bytecode_operand named, uint32_t chunks, bool is_source) {
  const code_bounds *bounds = check->bounds;
  if (named.raw && !(is_source && is_user_operand(named)))
    return FAULT(check, "a raw operand is not a source in a user buffer");
  TRY(require_credit(check, named.rank));

  switch (named.space) {
  case SPACE_INPUT:
  case SPACE_OUTPUT: return check_user_chunks(check, named, chunks);
  case SPACE_SCRATCH:
    if (fits(named.chunk, chunks, bounds->scratch_chunks)) return OK;
    return FAULT(check, "an operand at chunk %u leaves the scratch", named.chunk);
  case SPACE_PACKETS:
    if (is_source && named.writer >= bounds->ranks) return FAULT(check, "no rank writes the packets that it reads");
    if (fits(named.chunk, chunks, bounds->packet_chunks)) return OK;
    return FAULT(check, "an operand at chunk %u leaves the packets", named.chunk);
  default: return FAULT(check, "an operand is in space %u, which holds no data", named.space);
  }
}

static status check_cell_range(const checker *check, const code_word *at) {
  cell_range range = at[1].range;
  if (at->op.chunks != 1) return FAULT(check, "it has a cell range, but covers %u chunks", at->op.chunks);
  if (range.unused) return FAULT(check, "its cell range does not begin with a zero byte");
  if (range.first_cell >= range.end_cell || range.end_cell > check->bounds->chunk_cells)
    return FAULT(check, "cells %u up to %u are no part of a chunk", range.first_cell, range.end_cell);
  return OK;
}

/* The proxy copies one range of this rank's scratch or packets to a peer's, and takes the peer from `writer`. */
static status check_proxy_copy(const checker *check, const code_word *at) {
  if (at->op.sources != 1 || at->op.operands != 2)
    return FAULT(check, "the proxy needs one source and one destination");

  bytecode_operand from = first_operand(at)[0].operand;
  bytecode_operand to = first_operand(at)[1].operand;
  const operand_space space = from.space == SPACE_PACKETS ? SPACE_PACKETS : SPACE_SCRATCH;
  TRY(require_space(check, from, space));
  TRY(require_space(check, to, space));
  if (from.rank != check->rank || to.rank == check->rank || to.writer != to.rank)
    return FAULT(check, "the proxy copies only from its own rank to another");
  if (!from.networked || to.networked) return FAULT(check, "its source must be networked, and nothing else");

  /* Bytes that nobody waits for could land in a later pass. */
  if (space == SPACE_PACKETS) return at->op.chunks == 1 ? OK : FAULT(check, "it sends several chunks of packets");

  /* The request is held back until a flag follows it. */
  const code_word *next = next_instruction(at);
  if (next->op.opcode == OPCODE_SKIP) next += WINDOW_WORDS - (next - check->code) % WINDOW_WORDS;
  const bool is_in_lane = next - check->code < check->ranks[check->rank].lane_words;
  if (!is_in_lane || (next->op.opcode != OPCODE_SEND && next->op.opcode != OPCODE_NOTIFY))
    return FAULT(check, "neither a send nor a notify follows it");
  return OK;
}

/* One access stands for these operands, so they must be all that it touches. */
static status check_switch_side(const checker *check, const code_word *operands, uint32_t count, bool is_multicast,
                                operand_space space) {
  if (count != (is_multicast ? check->bounds->ranks : 1))
    return FAULT(check, "a side of a move in the switch has %u operands", count);

  for (uint32_t i = 0; i < count; i++) {
    const bytecode_operand named = operands[i].operand;
    TRY(require_space(check, named, space));
    if (named.rank != (is_multicast ? i : check->rank) || named.chunk != operands->operand.chunk || named.networked)
      return FAULT(check, "an operand on rank %u is not where the switch reaches", named.rank);
  }
  return OK;
}

static status check_switch_move(const checker *check, const code_word *at) {
  const instruction op = at->op;
  const bool has_packets = op.flags & MOVE_PACKETS;
  if (!check->ranks[check->rank].uses_switch) return FAULT(check, "it is in the switch, which its rank does not use");
  if (has_packets && op.flags & MOVE_SWITCH_LOAD) return FAULT(check, "the switch cannot sum packets");

  const operand_space space = has_packets ? SPACE_PACKETS : SPACE_SCRATCH;
  const code_word *sources = first_operand(at);
  TRY(check_switch_side(check, sources, op.sources, op.flags & MOVE_SWITCH_LOAD, space));
  return check_switch_side(check, sources + op.sources, op.operands - op.sources, op.flags & MOVE_SWITCH_STORE, space);
}

static status check_move(const checker *check, const code_word *at) {
  const instruction op = at->op;
  const bool is_partial = op.flags & MOVE_PARTIAL;
  if (!op.sources || op.sources > op.operands)
    return FAULT(check, "it has %u sources among %u operands", op.sources, op.operands);
  if (!op.chunks) return FAULT(check, "it covers no chunk");
  if (is_partial) TRY(check_cell_range(check, at));

  uint32_t flags = op.flags & (MOVE_PARTIAL | MOVE_FULL_SUM | MOVE_IN_SWITCH);
  for (uint32_t i = 0; i < op.operands; i++) {
    bytecode_operand named = first_operand(at)[i].operand;
    TRY(check_data_operand(check, named, op.chunks, i < op.sources));
    if (named.space == SPACE_PACKETS) flags |= MOVE_PACKETS;
  }

  const bool has_packets = flags & MOVE_PACKETS;
  const bool is_in_switch = flags & MOVE_IN_SWITCH;
  if (op.chunks == 1 && !is_partial && !has_packets && !is_in_switch) flags |= MOVE_ONE_CHUNK;
  if (op.flags != flags) return FAULT(check, "its flags are %u, but its operands call for %u", op.flags, flags);
  if (op.sources == op.operands && !has_packets) return FAULT(check, "it neither writes nor waits for packets");
  if (is_in_switch) TRY(check_switch_move(check, at));
  return opcode_needs_proxy(op.opcode) ? check_proxy_copy(check, at) : OK;
}

/* Operands that are flags. */

static status find_flag(checker *check, uint32_t rank, uint32_t slot, flag_use **use) {
  if (slot >= check->bounds->flag_slots) return FAULT(check, "it names slot %u of %u", slot, check->bounds->flag_slots);

  flag_uses *uses = &check->flags[rank];
  while (uses->count <= slot)
    TRY(VECTOR_PUSH(&check->memory, *uses, (flag_use){.raised_by = NONE, .awaited_from = NONE}));
  *use = &uses->at[slot];
  return OK;
}

/* In offsets, to raise a peer's flag is to have one's own raised by the rank at the opposite offset. */
static status note_raise(checker *check, bytecode_operand flag) {
  const bool in_offsets = grid_points(check->grid) != 0;
  flag_use *use;
  TRY(require_credit(check, flag.rank));
  TRY(find_flag(check, in_offsets ? 0 : flag.rank, flag.chunk, &use));
  if (use->raised_by != NONE) return FAULT(check, "slot %u of rank %u is raised twice", flag.chunk, flag.rank);
  use->raised_by = in_offsets ? grid_opposite(check->grid, flag.rank) : check->rank;
  return OK;
}

/* Several lanes of a rank may wait for one flag. */
static status note_wait(checker *check, bytecode_operand flag) {
  flag_use *use;
  TRY(find_flag(check, check->rank, flag.chunk, &use));
  if (use->awaited_from != NONE && use->awaited_from != flag.rank)
    return FAULT(check, "slot %u is awaited from both rank %u and rank %u", flag.chunk, use->awaited_from, flag.rank);
  use->awaited_from = flag.rank;
  return OK;
}

static status check_flags(checker *check, const code_word *at) {
  const bool raises = opcode_has(at->op.opcode, TRAIT_RAISES);
  uint32_t flags = raises ? at->op.flags & POST_RELEASE : 0;
  for (const code_word *word = first_operand(at); word < next_instruction(at); word++) {
    const bool is_remote = word->operand.rank != check->rank;
    TRY(require_space(check, word->operand, SPACE_FLAG));
    if (opcode_needs_proxy(at->op.opcode) && !is_remote) return FAULT(check, "the proxy reaches only other ranks");
    TRY(raises ? note_raise(check, word->operand) : note_wait(check, word->operand));
    if (raises && is_remote) flags |= POST_REMOTE;
  }

  if (at->op.flags != flags) return FAULT(check, "its flags are %u, but its operands call for %u", at->op.flags, flags);
  return OK;
}

static status match_flag(uint32_t rank, uint32_t slot, flag_use use) {
  if (use.raised_by == use.awaited_from) return OK;
  if (use.awaited_from == NONE)
    return FAIL(ERROR_INTERNAL, "rank %u raises slot %u of rank %u, which never waits for it", use.raised_by, slot,
                rank);
  return FAIL(ERROR_INTERNAL, "rank %u waits for its slot %u, which rank %u never raises", rank, slot,
              use.awaited_from);
}

/* The other operands. */

static status check_credits(checker *check, const code_word *at) {
  for (const code_word *word = first_operand(at); word < next_instruction(at); word++) {
    TRY(require_space(check, word->operand, SPACE_CREDIT));
    check->credit_lane[word->operand.rank] = check->code;
  }
  return OK;
}

static status check_peers(const checker *check, const code_word *at) {
  for (const code_word *word = first_operand(at); word < next_instruction(at); word++)
    TRY(require_space(check, word->operand, SPACE_FLAG));
  return OK;
}

static status check_padding(const checker *check, const code_word *at) {
  if ((next_instruction(at) - check->code) % WINDOW_WORDS) return FAULT(check, "it does not fill up its window");
  if (!are_zeros(first_operand(at), at->op.operands)) return FAULT(check, "its padding is not zeros");
  return OK;
}

/* Instructions and lanes. */

/* Makes it safe to read the instruction's operands, and the word after them. */
static status check_extent(const checker *check, const code_word *at) {
  uint64_t last = (uint64_t)(first_operand(at) - check->code) + at->op.operands - 1;
  if (last + 1 >= check->ranks[check->rank].lane_words) return FAULT(check, "it leaves no room for the lane's end");
  if (last / WINDOW_WORDS != check->word / WINDOW_WORDS) return FAULT(check, "it crosses into the next window");
  return OK;
}

/* What holds for the operands of every instruction, whatever they name. */
static status check_operand_words(const checker *check, const code_word *at) {
  if (!at->op.operands || at->op.operands > MAX_OPERANDS) return FAULT(check, "it has %u operands", at->op.operands);

  for (const code_word *word = first_operand(at); word < next_instruction(at); word++) {
    bytecode_operand named = word->operand;
    uint32_t distance = (uint32_t)(word - at);
    if (named.back != distance) return FAULT(check, "an operand leads back %u words, not %u", named.back, distance);
    if (named.rank >= check->bounds->ranks)
      return FAULT(check, "it names rank %u of %u", named.rank, check->bounds->ranks);

    const bool is_in_arena = named.space == SPACE_SCRATCH || named.space == SPACE_PACKETS;
    if (named.networked && !(is_in_arena && named.rank == check->rank) && at->op.opcode != OPCODE_WAIT &&
        at->op.opcode != OPCODE_SEND)
      return FAULT(check, "a networked operand is neither in the rank's own arena nor an awaited flag");
  }
  return OK;
}

static status check_instruction(checker *check, const code_word *at) {
  if (at->op.opcode >= OPCODE_COUNT) return FAULT(check, "%u is no opcode", at->op.opcode);
  if (at->op.step != NONE && at->op.step >= check->bounds->steps)
    return FAULT(check, "it names step %u of %u", at->op.step, check->bounds->steps);
  TRY(check_extent(check, at));

  const operand_kind kind = opcode_rows[at->op.opcode].operands;
  if (kind != OPERANDS_PADDING) TRY(check_operand_words(check, at));
  switch (kind) {
  case OPERANDS_NONE: return FAULT(check, "only the end of a lane may be without operands");
  case OPERANDS_CREDITS: return check_credits(check, at);
  case OPERANDS_DATA: return check_move(check, at);
  case OPERANDS_FLAGS: return check_flags(check, at);
  case OPERANDS_PEERS: return check_peers(check, at);
  case OPERANDS_PADDING: return check_padding(check, at);
  }
  return OK;
}

static status check_lane(checker *check) {
  const rank_program *own = &check->ranks[check->rank];
  check->code = lane_code(own, check->lane);
  check->word = 0;
  if (check->code->op.opcode != OPCODE_CREDIT) return FAULT(check, "the lane does not begin with its credits");

  const code_word *at = check->code;
  while (at->op.opcode != OPCODE_END) {
    TRY(check_instruction(check, at));
    at = next_instruction(at);
    check->word = (uint32_t)(at - check->code);
  }

  /* A block decodes its whole window, also past the end. */
  if (!are_zeros(at, own->lane_words - check->word)) return FAULT(check, "the rest of the lane is not zeros");
  return OK;
}

static status check_ranks(checker *check) {
  const uint32_t ranks = check->coded_ranks;
  TRY(ARENA_NEW(&check->memory, check->flags, ranks));
  TRY(ARENA_NEW(&check->memory, check->credit_lane, check->bounds->ranks));

  for (check->rank = 0; check->rank < ranks; check->rank++) {
    const rank_program *own = &check->ranks[check->rank];
    if (!own->lanes || !own->lane_words) return FAIL(ERROR_INTERNAL, "rank %u has no code", check->rank);
    for (check->lane = 0; check->lane < own->lanes; check->lane++) TRY(check_lane(check));
  }

  for (uint32_t rank = 0; rank < ranks; rank++)
    for (uint32_t slot = 0; slot < check->flags[rank].count; slot++)
      TRY(match_flag(rank, slot, check->flags[rank].at[slot]));
  return OK;
}

static status run_checker(checker check) {
  status result = check_ranks(&check);
  arena_free(&check.memory);
  return result;
}

status check_bytecode(const rank_program *ranks, const code_bounds *bounds) {
  return run_checker((checker){.ranks = ranks, .bounds = bounds, .coded_ranks = bounds->ranks});
}

status check_bytecode_in_offsets(const rank_program *code, rank_grid grid, const code_bounds *bounds) {
  code_bounds on_grid = *bounds;
  on_grid.ranks = grid_points(grid);
  return run_checker((checker){.ranks = code, .bounds = &on_grid, .coded_ranks = 1, .grid = grid});
}
