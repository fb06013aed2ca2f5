#include "interpreter/isa/disassembler.h"

typedef struct {
  uint32_t bit;
  const char *name;
} named_bit;

/* Each list ends with a row of zeros. The flags that only repeat what the operands show are left out. */
static const named_bit property_names[] = {{PROPERTY_NO_PROXY, "no_proxy"},
                                           {PROPERTY_ONE_WINDOW, "one_window"},
                                           {PROPERTY_ONE_CHUNK_MOVES, "one_chunk_moves"},
                                           {PROPERTY_IMPLIES_CREDITS, "implies_credits"},
                                           {PROPERTY_PACKETS_ONLY, "packets_only"},
                                           {PROPERTY_UNORDERED_DIRECT, "unordered_direct"},
                                           {0}};
static const named_bit move_flag_names[] = {
    {MOVE_FULL_SUM, "full_sum"}, {MOVE_SWITCH_LOAD, "switch_load"}, {MOVE_SWITCH_STORE, "switch_store"}, {0}};
static const named_bit post_flag_names[] = {{POST_RELEASE, "release"}, {0}};

static void print_bits(uint32_t bits, const named_bit *names, FILE *out) {
  for (const named_bit *named = names; named->name; named++)
    if (bits & named->bit) fprintf(out, ", %s", named->name);
}

static void print_data_operand(bytecode_operand named, bool is_source, FILE *out) {
  if (is_user_operand(named)) {
    const char *buffer = named.space == SPACE_INPUT ? "input" : "output";
    fprintf(out, "r%u.%s[%u][%u]", named.rank, buffer, named.segment, named.chunk);
    if (named.raw) fputs("(raw)", out);
    if (named.shadow != NONE) fprintf(out, "(shadow %u)", named.shadow);
    return;
  }

  const bool is_packets = named.space == SPACE_PACKETS;
  fprintf(out, "r%u.%s[%u]", named.rank, is_packets ? "packets" : "scratch", named.chunk);
  if (named.networked) fputs("(network)", out);
  if (is_packets && is_source) fprintf(out, "(from r%u)", named.writer);
}

static void print_move(const code_word *at, FILE *out) {
  for (uint32_t i = 0; i < at->op.operands; i++) {
    const bool is_source = i < at->op.sources;
    if (is_source && i > 0) fputs(" +", out);
    if (i == at->op.sources) fputs(" ->", out);
    fputc(' ', out);
    print_data_operand(first_operand(at)[i].operand, is_source, out);
  }

  if (at->op.chunks > 1) fprintf(out, ", %u chunks", at->op.chunks);
  if (at->op.flags & MOVE_PARTIAL) fprintf(out, ", cells %u up to %u", at[1].range.first_cell, at[1].range.end_cell);
  print_bits(at->op.flags, move_flag_names, out);
}

static void print_flags(const code_word *at, FILE *out) {
  for (const code_word *word = first_operand(at); word < next_instruction(at); word++)
    fprintf(out, " r%u.flag[%u]%s", word->operand.rank, word->operand.chunk,
            word->operand.networked ? "(network)" : "");
  print_bits(at->op.flags, post_flag_names, out);
}

static void print_ranks(const code_word *at, FILE *out) {
  for (const code_word *word = first_operand(at); word < next_instruction(at); word++)
    fprintf(out, " r%u", word->operand.rank);
}

static void print_instruction(const code_word *code, const code_word *at, FILE *out) {
  const opcode_row *row = &opcode_rows[at->op.opcode];
  fprintf(out, "  %5td  %s", at - code, row->mnemonic);

  switch (row->operands) {
  case OPERANDS_NONE: break;
  case OPERANDS_CREDITS:
  case OPERANDS_PEERS: print_ranks(at, out); break;
  case OPERANDS_DATA: print_move(at, out); break;
  case OPERANDS_FLAGS: print_flags(at, out); break;
  case OPERANDS_PADDING: fprintf(out, " %u words", at->op.operands); break;
  }

  if (at->op.opcode != OPCODE_END && at->op.step != NONE) fprintf(out, "  ; step %u", at->op.step);
  fputc('\n', out);
}

static void print_lane(const code_word *code, FILE *out) {
  const code_word *at = code;
  while (at->op.opcode != OPCODE_END) {
    print_instruction(code, at, out);
    at = next_instruction(at);
  }
  print_instruction(code, at, out);
}

void disassemble(const rank_program *own, uint32_t rank, FILE *out) {
  fprintf(out, "rank %u", rank);
  print_bits(own->properties, property_names, out);
  fputc('\n', out);

  for (uint32_t lane = 0; lane < own->lanes; lane++) {
    fprintf(out, "  lane %u\n", lane);
    print_lane(lane_code(own, lane), out);
  }
}
