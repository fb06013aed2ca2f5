#include "interpreter/cuda/channel/prepare.h"

#include <string.h>

#include "interpreter/protocol/p2p.h"

/* Lists the queues by stripe and then by list. Returns false if they are more than `limit`. */
static bool list_queues(const launch *work, const p2p_op *ops, uint32_t limit, channel_parameter *parameter) {
  parameter->queue_count = 0;
  for (uint32_t number = 0; number < work->p2p_lists * work->stripes; number++) {
    p2p_queue queue = {.stripe = (uint16_t)(number / work->p2p_lists)};
    seek_p2p_op(ops, &queue, number % work->p2p_lists);
    if (queue.p2p_op == NONE) continue;

    if (parameter->queue_count == limit) return false;
    parameter->queues[parameter->queue_count++] = (uint16_t)number;
  }
  return true;
}

/* A row needs no more threads than the longest op has packets. */
static uint32_t row_threads(const launch *work, const p2p_op *ops, uint32_t rows) {
  uint64_t longest = 1;
  for (uint32_t i = 0; i < work->p2p_op_count; i++) longest = max_u64(longest, ops[i].bytes);

  uint64_t wanted_warps = divide_up(longest, (uint64_t)WARP_THREADS * PACKET_DATA_BYTES);
  uint64_t available_warps = MAX_CHANNEL_THREADS / WARP_THREADS / max_u64(rows, 1);
  return WARP_THREADS * (uint32_t)min_u64(wanted_warps, available_warps);
}

const char *prepare_channel(const launch_request *request, void *cache, kernel_launch *chosen) {
  channel_parameter *parameter = cache;
  const launch *work = request->launch;
  const p2p_op *ops = (const p2p_op *)request->items;
  if (work->item_count || !work->p2p_op_count) return "The launch does not have only sends and receives.";
  for (uint32_t i = 0; i < work->p2p_op_count; i++)
    if (is_pooled_op(work, &ops[i])) return "A send or a receive goes through the pool.";

  if (!list_queues(work, ops, min_u32(MAX_CHANNEL_QUEUES, work->max_blocks * MAX_CHANNEL_ROWS), parameter))
    return "The sends and receives use too many channels.";

  memcpy(&parameter->work, work, offsetof(launch, items));
  if (!work->work_list) memcpy(parameter->work.items, ops, work->p2p_op_count * sizeof *ops);

  uint32_t blocks = min_u32(parameter->queue_count, work->max_blocks);
  uint32_t rows = (uint32_t)divide_up(parameter->queue_count, max_u32(blocks, 1));
  *chosen = (kernel_launch){
      .blocks = blocks, .threads_x = row_threads(work, ops, rows), .threads_y = rows, .parameter = parameter};
  return NULL;
}
