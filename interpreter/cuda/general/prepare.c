#include "interpreter/cuda/general/prepare.h"

#include <string.h>

#include "interpreter/isa/properties.h"
#include "interpreter/protocol/rows.h"

uint32_t block_threads_for(uint64_t wanted) {
  uint64_t threads = min_u64(max_u64(wanted, 1), KERNEL_THREADS);
  return (uint32_t)round_up(threads, MIN_THREADS);
}

/* The most bytes that one block moves at once. Packets take twice the bytes of their data, and a p2p op may be sent as
 * packets. */
static uint64_t widest_move(const launch_request *request) {
  const launch *work = request->launch;
  const p2p_op *ops = (const p2p_op *)(request->items + work->item_count);
  uint64_t widest = min_u64(own_row_bytes(work), ROW_PIECE_BYTES);

  for (uint32_t i = 0; i < work->item_count; i++)
    widest = max_u64(widest, request->facts[i].widest_move * request->items[i].share_bytes);
  for (uint32_t i = 0; i < request->launch->p2p_op_count; i++)
    widest = max_u64(widest, PACKET_EXPANSION * round_up(ops[i].bytes, VECTOR_BYTES));
  return widest;
}

/* Idle warps slow the busy ones down, so a block has only the threads that it can use: one for each vector of its
 * widest move, for each word of its longest lane, and for each of its p2p queues. The ranks of a shared launch all have
 * full blocks, since those must be of one size, and so has a row operator. */
static uint32_t choose_threads(const launch_request *request) {
  const launch *work = request->launch;
  if (request->is_shared || work->row_operator) return KERNEL_THREADS;

  uint64_t wanted = widest_move(request) / VECTOR_BYTES;
  for (uint32_t i = 0; i < work->item_count; i++) wanted = max_u64(wanted, request->items[i].lane_words);
  if (work->p2p_lists) wanted = max_u64(wanted, divide_up((uint64_t)work->p2p_lists * work->stripes, request->blocks));
  return block_threads_for(wanted);
}

static uint32_t shared_bytes(const launch_request *request) {
  size_t bytes = viewed_ranks(request->launch->ranks) * sizeof(peer_view);
  if (request->launch->p2p_lists || request->is_shared) bytes += BLOCK_QUEUES * sizeof(p2p_queue);
  return (uint32_t)bytes;
}

/* With a second item, only the device finds out whether a fallback or a fused group runs. And p2p ops go on after the
 * last pass. */
static bool ends_with_passes(const launch *work) { return work->item_count == 1 && work->p2p_op_count == 0; }

const char *prepare_general(const launch_request *request, void *cache, kernel_launch *chosen) {
  (void)cache;
  launch *work = request->launch;

  size_t list_bytes = work->item_count * sizeof(work_item) + request->launch->p2p_op_count * sizeof(p2p_op);
  if (!work->work_list && list_bytes) memcpy(work->items, request->items, list_bytes);
  work->ends_with_passes = ends_with_passes(work);

  *chosen = (kernel_launch){.blocks = request->blocks,
                            .threads_x = choose_threads(request),
                            .threads_y = 1,
                            .shared_bytes = shared_bytes(request),
                            .parameter = work};
  return NULL;
}

const char *prepare_indexed(const launch_request *request, void *cache, kernel_launch *chosen) {
  const launch *work = request->launch;
  if (!moves_rows(work) && !work->row_operator && !request_uses_switch(request))
    return "The launch moves no rows by index, and has no row operator and no move in the switch.";
  return prepare_general(request, cache, chosen);
}

static bool is_sum_of_inlined_type(const work_item *item) {
  return item->reduction == REDUCE_SUM && type_has_inlined_sum(item->type);
}

bool is_inlined_sum(const work_item *item) { return is_sum_of_inlined_type(item) && epilogue_is_empty(item->epilogue); }

/* The variants of the single_pass kernel. */
enum { WITHOUT_TILES, WITH_TILES };

bool has_aligned_segments(const work_item *item) {
  return ((uintptr_t)item->own.input | (uintptr_t)item->own.output | item->segment_bytes) % VECTOR_BYTES == 0;
}

/* Tiles pay for a move that has no inlined loop, and that is longer than a block moves in one round of words. */
static bool is_worth_tiles(const launch_request *request) {
  const bool is_inlined = has_aligned_segments(request->items) && is_inlined_sum(request->items);
  return !is_inlined && widest_move(request) > (uint64_t)KERNEL_THREADS * PACKET_DATA_BYTES;
}

const char *prepare_single_pass(const launch_request *request, void *cache, kernel_launch *chosen) {
  const work_item *item = request->items;
  if (request->launch->work_list) return "The work list is not in the kernel's parameter.";

  /* A block that has all of each chunk moves neighbouring chunks as one row. */
  bool moves_are_one_row =
      request->facts->properties & PROPERTY_ONE_CHUNK_MOVES || item->share_bytes == item->chunk_bytes;
  if (!moves_are_one_row) return "A move covers several chunks, of which a block has only a share.";

  const char *refusal = prepare_general(request, cache, chosen);
  request->launch->items[0].is_simple = item_is_simple(item);
  chosen->entry_point = is_worth_tiles(request) ? WITH_TILES : WITHOUT_TILES;
  return refusal;
}

static bool only_copies(const launch_request *request) {
  const work_item *item = request->items;
  for (uint32_t lane = 0; lane < item->lanes; lane++) {
    const code_word *at = request->facts->code + (size_t)lane * item->lane_words;
    for (; at->op.opcode != OPCODE_END; at = next_instruction(at))
      if (at->op.opcode == OPCODE_MOVE && at->op.sources > 1) return false;
  }
  return epilogue_is_empty(item->epilogue);
}

/* Whether each of the item's long moves has a route, and so needs no tiles. */
static bool has_routes(const launch_request *request) {
  const work_item *item = request->items;
  const bool is_common_sum = is_sum_of_inlined_type(item) && !item->epilogue.rounds_once;
  return has_aligned_segments(item) && (is_common_sum || only_copies(request));
}

const char *prepare_multi_pass(const launch_request *request, void *cache, kernel_launch *chosen) {
  const work_item *item = request->items;
  if (request->launch->work_list) return "The work list is not in the kernel's parameter.";
  if (request->facts->passes == 1) return "The call takes only one pass.";
  if (item->share_bytes <= (uint64_t)KERNEL_THREADS * VECTOR_BYTES) return "A block moves its share in one round.";
  if (awaits_entries(item)) return "The call is not staged.";
  if (!has_routes(request)) return "The call is misaligned, or neither a copy nor a sum of a common type.";
  return prepare_general(request, cache, chosen);
}
