#include "interpreter/cuda/packet/prepare.h"

#include <string.h>

#include "interpreter/protocol/addressing.h"

_Static_assert(sizeof(packet_parameter) <= MAX_PARAMETER_BYTES, "the whole call is one kernel parameter");

/* The kernel's variants, in the order of its row of the table: for each arithmetic, a short and a long parameter. */
enum { SHORT_PARAMETER, LONG_PARAMETER, PARAMETER_SIZES };

enum { MIN_BLOCK_WARPS = 4 };

typedef struct {
  const launch_request *request;
  const work_item *item;
  uint64_t *words;
  uint32_t word_count;
} decoder;

/* Resolves an operand as it lies in half 0. The kernel adds the offset of the pass's half. */
static move_operand resolve(const decoder *state, const code_word *at, uint32_t index) {
  const pass_position first_pass = {0};
  const move_shape whole_chunk = {.bytes = state->item->chunk_bytes, .rows = 1, .row_chunks = 1};
  const peer_view self = own_view(state->item);
  bytecode_operand operand = first_operand(at)[index].operand;
  char *halves = halves_of(state->request->arenas[operand.rank]);

  uint64_t offset;
  move_operand end = resolve_operand(state->item, first_pass, halves, operand, whole_chunk, 0, &offset);
  bind_buffer(&end, &self, operand, offset);
  return end;
}

static void decode_sources(const decoder *state, const code_word *at, packet_move *decoded, uint64_t *list) {
  const char *own_half = halves_of(state->request->launch->arena);
  decoded->sources = (uint8_t)at->op.sources;
  for (uint32_t i = 0; i < at->op.sources; i++) {
    move_operand end = resolve(state, at, i);
    if (end.packets) {
      list[i] = packet_source_of(end.peer, (uint32_t)(end.at - own_half));
    } else {
      decoded->input = end.at;
      decoded->input_bytes = (uint32_t)end.valid;
      decoded->input_place = (uint8_t)i;
      if (end.scaled) decoded->flags |= PACKET_MOVE_SCALES;
    }
  }

  if (decoded->input_place == NO_PLACE) return;
  if (decoded->sources == 1)
    decoded->sources = 0;
  else
    list[decoded->input_place] = list[decoded->input_place == 0 ? 1 : 0];
}

static void decode_destinations(const decoder *state, const code_word *at, packet_move *decoded, uint64_t *list) {
  for (uint32_t i = at->op.sources; i < at->op.operands; i++) {
    move_operand end = resolve(state, at, i);
    if (end.packets) {
      list[decoded->destinations++] = (uintptr_t)end.at;
    } else {
      decoded->output = end.at;
      decoded->output_bytes = (uint32_t)end.valid;
    }
  }
}

static const char *decode_move(decoder *state, const code_word *at, bool is_last) {
  if (at->op.operands > MAX_PACKET_OPERANDS) return "A move has too many operands.";
  if (state->word_count + MOVE_WORDS + at->op.operands > MAX_PACKET_WORDS)
    return "The moves take more words than the parameter has.";

  packet_move decoded = {.step = at->op.step, .input_place = NO_PLACE};
  if (is_last) decoded.flags |= PACKET_MOVE_IS_LAST;
  if (at->op.flags & MOVE_FULL_SUM && state->item->epilogue.divisor) decoded.flags |= PACKET_MOVE_DIVIDES;

  uint64_t *start = state->words + state->word_count;
  decode_sources(state, at, &decoded, start + MOVE_WORDS);
  decode_destinations(state, at, &decoded, start + MOVE_WORDS + decoded.sources);
  memcpy(start, &decoded, sizeof decoded);
  state->word_count += MOVE_WORDS + decoded.sources + decoded.destinations;
  return NULL;
}

static const char *decode_lane(decoder *state, const code_word *at) {
  /* The kernel waits for the credits of all ranks, so it needs no list of them. */
  if (at->op.opcode == OPCODE_CREDIT) at = next_instruction(at);

  /* Every lane needs a last move. OPCODE_END has no operands, so it decodes to a move that does nothing. */
  if (at->op.opcode == OPCODE_END) return decode_move(state, at, true);

  for (; at->op.opcode != OPCODE_END; at = next_instruction(at)) {
    const char *refusal = decode_move(state, at, next_instruction(at)->op.opcode == OPCODE_END);
    if (refusal) return refusal;
  }
  return NULL;
}

static packet_header header_for(const launch *work, const work_item *item) {
  return (packet_header){.arena = work->arena,
                         .arenas = work->arenas,
                         .half_bytes = work->half_bytes,
                         .signature = item->own.signature,
                         .chunk_bytes = (uint32_t)item->chunk_bytes,
                         .rank = work->rank,
                         .ranks = work->ranks,
                         .max_blocks = work->max_blocks,
                         .scalar = item->own.scalar,
                         .type = item->type,
                         .reduction = item->reduction,
                         .divisor = (uint8_t)item->epilogue.divisor,
                         .report = work->report,
                         .packet_bytes = work->packet_bytes,
                         .timeout_ns = work->timeout_ns,
                         .program = item->program};
}

packet_arithmetic packet_arithmetic_of(const work_item *item) {
  if (item->epilogue.rounds_once) return SUM_IN_FLOATS;
  if (item->reduction != REDUCE_SUM) return ANY_ARITHMETIC;
  if (item->type == TYPE_F32) return SUM_OF_F32;
  if (item->type == TYPE_F16) return SUM_OF_F16;
  return item->type == TYPE_BF16 ? SUM_OF_BF16 : ANY_ARITHMETIC;
}

/* Row y of a block runs lane y. Each thread gets one packet of a chunk, as far as the rank's blocks allow. Blocks are
 * kept small, since the warps of one share a multiprocessor's loads. */
static void choose_grid(const work_item *item, uint32_t max_blocks, kernel_launch *chosen) {
  uint32_t lane_warps = (uint32_t)divide_up(item->chunk_bytes, (uint64_t)WARP_THREADS * PACKET_DATA_BYTES);
  uint32_t wanted = max_u32((uint32_t)divide_up(lane_warps, max_blocks), MIN_BLOCK_WARPS / item->lanes);
  uint32_t possible = min_u32(lane_warps, MAX_PACKET_THREADS / WARP_THREADS / item->lanes);
  uint32_t row_warps = max_u32(1, min_u32(wanted, possible));

  chosen->blocks = min_u32((uint32_t)divide_up(lane_warps, row_warps), max_blocks);
  chosen->threads_x = row_warps * WARP_THREADS;
  chosen->threads_y = item->lanes;
}

static const char *check_limits(const launch *work, const work_item *item) {
  if (item->entry_mode != ENTRY_NONE) return "The call exchanges entries.";
  if (item->lanes == 0) return "The program has no lane.";
  if (item->lanes > MAX_PACKET_LANES) return "The program has too many lanes.";
  if (item->chunk_bytes > MAX_PACKET_CHUNK_BYTES) return "A chunk is too long.";
  if (work->packet_bytes > MAX_PACKET_MEMORY_BYTES) return "The arena's packet memory is too large.";
  return NULL;
}

const char *decode_packet_call(const launch_request *request, uint32_t index, packet_parameter *parameter,
                               uint32_t *word_count) {
  const work_item *item = &request->items[index];
  decoder state = {.request = request, .item = item, .words = parameter->words};
  const char *refusal = check_limits(request->launch, item);

  parameter->header = header_for(request->launch, item);
  for (uint32_t lane = 0; !refusal && lane < item->lanes; lane++) {
    parameter->header.lane_starts[lane] = (uint16_t)state.word_count;
    refusal = decode_lane(&state, request->facts[index].code + (size_t)lane * item->lane_words);
  }
  *word_count = state.word_count;
  return refusal;
}

static const char *prepare_new_call(const launch_request *request, packet_cache *cache) {
  const work_item *item = request->items;
  const char *refusal = decode_packet_call(request, 0, &cache->parameter, &cache->word_count);
  if (refusal) return refusal;

  kernel_launch *chosen = &cache->chosen;
  uint32_t size = cache->word_count <= SHORT_PACKET_WORDS ? SHORT_PARAMETER : LONG_PARAMETER;
  *chosen = (kernel_launch){.entry_point = packet_arithmetic_of(item) * PARAMETER_SIZES + size,
                            .parameter = &cache->parameter};
  choose_grid(item, request->launch->max_blocks, chosen);
  return NULL;
}

const char *prepare_packet(const launch_request *request, void *cache, kernel_launch *chosen) {
  packet_cache *last = cache;
  const work_item *item = request->items;
  const char *refusal = check_limits(request->launch, item);
  if (refusal) return refusal;

  /* The signature in `own` covers the call's size, type and operator. */
  if (last->code != item->code || memcmp(&last->own, &item->own, sizeof item->own) != 0) {
    last->code = item->code;
    last->own = item->own;
    last->refusal = prepare_new_call(request, last);
  }

  last->parameter.header.trace = request->launch->trace;
  *chosen = last->chosen;
  return last->refusal;
}
