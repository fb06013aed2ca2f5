#include "compiler-tools/bind.h"

#include <string.h>

#include "compiler-tools/generate/hosts.h"

/* ---- The table. */

/* The proof holds for any table that gives each rank one point. The code reaches the ranks of its own row without a
 * proxy, so they must share a host. */
static status check_table(const program *code) {
  const offset_binding *binding = &code->binding;
  for (uint32_t point = 0; point < code->rank_count; point++) {
    const uint32_t rank = binding->rank_at[point];
    if (rank >= code->rank_count || binding->point_of[rank] != point)
      return FAIL(ERROR_INTERNAL, "point %u of the grid has no rank of its own", point);

    const uint32_t first_of_row = binding->rank_at[point - grid_column(code->grid, point)];
    if (binding->host_of[rank] != binding->host_of[first_of_row])
      return FAIL(ERROR_ARGUMENT, "the plan is for hosts of %u ranks, but ranks %u and %u are on different hosts",
                  code->grid.columns, first_of_row, rank);
  }
  return OK;
}

status bind_prepare(program *code, const compile_target *target) {
  const uint32_t ranks = grid_points(code->grid);
  const algorithm_spec layout = {.ranks = ranks, .host_ranks = ranks, .hosts = target->hosts};
  host_map hosts;
  TRY(host_map_build(&code->memory, &layout, &hosts));
  code->binding = (offset_binding){
      .in_offsets = code->ranks, .rank_at = hosts.ranks, .point_of = hosts.position_of, .host_of = hosts.host_of};

  code->rank_count = ranks;
  TRY(ARENA_NEW(&code->memory, code->ranks, ranks));
  return check_table(code);
}

/* ---- One rank's code. */

static uint32_t rank_at_offset(const program *code, uint32_t rank, uint32_t offset) {
  return code->binding.rank_at[grid_add(code->grid, code->binding.point_of[rank], offset)];
}

/* The shares are the segments of a buffer that has one for each rank, or the chunks of an allreduce's one segment. */
static void bind_share(const program *code, uint32_t rank, bytecode_operand *named) {
  if (code->binding.in_offsets->user_chunks[named->space - SPACE_INPUT] == 1) return;
  if (code->segment_chunks == 1)
    named->segment = rank_at_offset(code, rank, named->segment);
  else
    named->chunk = rank_at_offset(code, rank, named->chunk);
}

/* On uneven hosts, what the code takes from the network may come from a rank of this host, and so into the arena. */
static void bind_sender(const program *code, uint32_t rank, const code_word *at, bytecode_operand *named) {
  const bool is_read = at->op.opcode == OPCODE_MOVE && named->back <= first_operand(at) - at + at->op.sources - 1;
  if (is_read) named->writer = rank_at_offset(code, rank, named->writer);
  if (!is_read && at->op.opcode != OPCODE_WAIT) return;

  const uint32_t sender = is_read ? named->writer : named->rank;
  if (sender != rank && code->binding.host_of[sender] == code->binding.host_of[rank]) named->networked = false;
}

static void bind_operands(const program *code, uint32_t rank, code_word *at) {
  for (code_word *word = (code_word *)first_operand(at); word < next_instruction(at); word++) {
    bytecode_operand *named = &word->operand;
    named->rank = rank_at_offset(code, rank, named->rank);
    if (at->op.opcode == OPCODE_SEND) named->writer = named->rank;
    if (named->networked) bind_sender(code, rank, at, named);
    if (is_user_operand(*named)) bind_share(code, rank, named);
  }
}

static uint32_t operands_on_host(const program *code, uint32_t rank, const code_word *at) {
  uint32_t count = 0;
  for (const code_word *word = first_operand(at); word < next_instruction(at); word++)
    count += code->binding.host_of[word->operand.rank] == code->binding.host_of[rank];
  return count;
}

/* On uneven hosts, a rank of another row may be on this host, where no proxy leads. The lane then makes the copy and
 * raises the flag itself. That is one of the orders that a request allows, so the proof covers it. */
static status bypass_proxy(const program *code, uint32_t rank, code_word *at, rank_program *own) {
  const uint32_t local = operands_on_host(code, rank, at);
  if (at->op.opcode == OPCODE_SEND && local == at->op.operands) {
    at->op.opcode = OPCODE_MOVE;
    for (code_word *word = (code_word *)first_operand(at); word < next_instruction(at); word++)
      word->operand.shadow = NONE;
    own->requests--;
  } else if (at->op.opcode == OPCODE_NOTIFY && local) {
    if (local != at->op.operands) return FAIL(ERROR_INTERNAL, "one instruction notifies this host and another");
    at->op.opcode = OPCODE_POST;
    at->op.flags |= POST_RELEASE;
    own->requests -= local;
  }
  return OK;
}

static status bind_lane(const program *code, uint32_t rank, code_word *start, rank_program *own) {
  for (code_word *at = start; at->op.opcode != OPCODE_END; at = (code_word *)next_instruction(at)) {
    if (opcode_takes(at->op.opcode, OPERANDS_PADDING)) continue;
    bind_operands(code, rank, at);
    if (opcode_needs_proxy(at->op.opcode)) TRY(bypass_proxy(code, rank, at, own));
  }
  return OK;
}

status bind_rank(program *code, uint32_t rank) {
  if (code->ranks[rank].code) return OK;

  rank_program own = *code->binding.in_offsets;
  const size_t words = (size_t)own.lanes * own.lane_words;
  TRY(ARENA_NEW(&code->memory, own.code, words));
  memcpy(own.code, code->binding.in_offsets->code, words * sizeof *own.code);

  for (size_t i = 0; i < own.lanes; i++) TRY(bind_lane(code, rank, own.code + i * own.lane_words, &own));
  code->ranks[rank] = own;
  return OK;
}
