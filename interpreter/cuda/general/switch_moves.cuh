/* The indexed kernel's moves in the switch. See MOVE_IN_SWITCH in isa/bytecode.h. */
#pragma once

#include "interpreter/cuda/general/decoding.cuh"
#include "kernels/cuda/switch_move.cuh"

/* For all threads, between two barriers of the block. `word` is the instruction's, in the window. Returns false in a
 * thread that has given up.
 *
 * All other accesses to these places use their ordinary addresses. The verifier has ordered each before the first
 * barrier or after the second, so one of the two fences lies on the path to or from it. */
static __device__ __noinline__ bool run_switch_move(uint32_t word, uint32_t flag) {
  const work_item &item = present_item();
  const decoded_instruction op = instructions[word];
  const move_operand *sources = ends + word + op.first;
  const move_operand *destinations = sources + op.sources;
  const uint64_t shift = own_control()->multicast_shift;

  const bool reduces = op.flags & MOVE_SWITCH_LOAD;
  const bool broadcasts = op.flags & MOVE_SWITCH_STORE;
  const switch_move work = {.from = reduces ? shifted(sources[item.rank].at, shift) : sources->at,
                            .to = broadcasts ? shifted(destinations[item.rank].at, shift) : destinations->at,
                            .bytes = op.bytes,
                            .reduces = reduces,
                            .broadcasts = broadcasts};

  bool has_moved = true;
  fence_aliases();
  if (op.flags & MOVE_PACKETS)
    has_moved = cuda_broadcast_packets<block_wait>(work, flag, &sources->peer);
  else
    cuda_switch_move(work, item.type, item.reduction);
  fence_aliases();
  return has_moved;
}
