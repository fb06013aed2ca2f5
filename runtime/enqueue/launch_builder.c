#include "runtime/enqueue/launch_builder.h"

#include <inttypes.h>
#include <string.h>

#include "interpreter/protocol/p2p.h"

enum { DIRECTIONS = 2 };

status launch_builder_open(launch_builder *builder, const enqueue_context *context) {
  const arena_layout *layout = &context->arenas->layout;
  *builder = (launch_builder){.launch = {.arena = context->arenas->own,
                                         .arenas = context->arenas->all_on_device,
                                         .report = context->health->report,
                                         .fifo = context->fifo,
                                         .network_shift = arena_map_network_shift(context->arenas),
                                         .half_bytes = layout->half_bytes,
                                         .packet_bytes = layout->packet_bytes,
                                         .timeout_ns = context->info->call_timeout_ns,
                                         .rank = context->info->rank,
                                         .ranks = context->info->ranks,
                                         .max_blocks = context->target.blocks,
                                         .rail_stride = (uint16_t)peer_table_rail_stride(context->peers),
                                         .channel_half = layout->channel_half,
                                         .channel_bytes = layout->channel_bytes,
                                         .pair_stripes = layout->pair_stripes,
                                         .pool = layout->pool,
                                         .trace = tracer_ring(context->observer->tracer, TRACK_BLOCKS),
                                         .trace_detail = context->observer->trace_detail}};
  return ARENA_INDICES(&builder->memory, builder->list_tails, (size_t)DIRECTIONS * context->info->ranks);
}

void launch_builder_close(launch_builder *builder) { arena_free(&builder->memory); }

status launch_builder_add_p2p_op(launch_builder *builder, const p2p_op *op, uint64_t requests) {
  builder->launch.stripes = max_u32(builder->launch.stripes, op->stripes);
  builder->launch.requests += requests;
  TRY(launch_builder_add_range(builder, P2P_CALLS, op->buffer, op->bytes, !op->sends));
  return VECTOR_PUSH(&builder->memory, builder->p2p_ops, *op);
}

static uint32_t *tail_of(const launch_builder *builder, const p2p_op *op) {
  return &builder->list_tails[DIRECTIONS * op->peer + op->sends];
}

/* Starts a list with the first op of each peer in one direction. An op that has been placed loses its code, which
 * tells link_remaining_ops to pass over it. */
static void start_lists(launch_builder *builder, bool sends, p2p_op *sorted) {
  VECTOR_EACH (op, builder->p2p_ops) {
    uint32_t *tail = tail_of(builder, op);
    if (op->sends != sends || *tail != NONE) continue;
    *tail = builder->launch.p2p_lists++;
    sorted[*tail] = *op;
    op->code = NULL;
  }
}

static void link_remaining_ops(launch_builder *builder, p2p_op *sorted) {
  uint32_t count = builder->launch.p2p_lists;
  VECTOR_EACH (op, builder->p2p_ops) {
    if (!op->code) continue;
    uint32_t *tail = tail_of(builder, op);
    sorted[*tail].next = count;
    sorted[count] = *op;
    *tail = count++;
  }
}

/* Makes a linked list of the ops of each peer and direction, with all the lists' first ops at the front. */
static void sort_into_lists(launch_builder *builder, p2p_op *sorted) {
  /* Sends come first, since a block serves the first of its queues that is ready. */
  start_lists(builder, true, sorted);
  start_lists(builder, false, sorted);
  link_remaining_ops(builder, sorted);

  VECTOR_EACH (op, builder->p2p_ops) *tail_of(builder, op) = NONE;
}

static uint32_t first_op_with_self(const launch *next, const p2p_op *sorted, bool sends) {
  for (uint32_t i = 0; i < next->p2p_lists; i++)
    if (sorted[i].peer == next->rank && sorted[i].sends == sends) return i;
  return NONE;
}

/* No later launch can match a rank's send to itself, since that launch would wait for this one. */
static status check_ops_with_self(const launch *next, const p2p_op *sorted) {
  uint32_t send = first_op_with_self(next, sorted, true);
  uint32_t receive = first_op_with_self(next, sorted, false);
  while (send != NONE && receive != NONE) {
    if (sorted[send].bytes != sorted[receive].bytes)
      return FAIL(ERROR_ARGUMENT, "rank %u sends itself %" PRIu64 " bytes, but receives %" PRIu64, next->rank,
                  sorted[send].bytes, sorted[receive].bytes);
    send = sorted[send].next;
    receive = sorted[receive].next;
  }

  if (send == NONE && receive == NONE) return OK;
  return FAIL(ERROR_ARGUMENT, "a send from rank %u to itself and its receive must be in one group", next->rank);
}

status launch_builder_append_lists(launch_builder *builder) {
  launch *next = &builder->launch;
  size_t list_in_items = divide_up(work_list_bytes(next) + launch_builder_room_bytes(builder), sizeof(work_item));
  TRY(VECTOR_RESERVE(&builder->memory, builder->items, list_in_items - builder->items.count));
  p2p_op *sorted = (p2p_op *)(builder->items.at + builder->items.count);
  if (builder->turns.count)
    memcpy(sorted + builder->p2p_ops.count, builder->turns.at, builder->turns.count * sizeof(group_turn));
  sort_into_lists(builder, sorted);

  /* Each stripe of each list is a queue, and the queues spread over as many blocks as the rank may use. */
  uint32_t queues = next->p2p_lists * next->stripes;
  builder->blocks = max_u32(builder->blocks, min_u32(queues, next->max_blocks));
  if (queues > builder->blocks * BLOCK_QUEUES)
    return FAIL(ERROR_LIMIT, "a block serves at most %d peers and directions in a group; raise WEFT_BLOCKS",
                BLOCK_QUEUES);
  return check_ops_with_self(next, sorted);
}
