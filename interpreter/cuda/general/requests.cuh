/* Requests to the rank's proxy. One thread of a block makes them, which keeps a lane's requests in order. */
#pragma once

#include "interpreter/cuda/general/decoding.cuh"

/* The fence pairs with the proxy's acquire of `begun`. */
DEVICE void publish_launch(const launch &own, uint64_t pass) {
  store_relaxed(&own.fifo->requests_due, control_of(own.arena)->requests_due += own.requests);
  store_relaxed(&own.fifo->passes_due, pass + own.passes);
  if (own.serial) fence_system(), store_relaxed(&own.fifo->begun, own.serial);
}

/* The acquire pairs with the proxy's release of `completed`. */
DEVICE bool await_completed(uint64_t count, uint32_t peer) {
  for (spin_wait wait; load_acquire(&state.own.fifo->completed) < count;)
    if (!wait.keep_waiting(&peer)) return false;
  return true;
}

/* The block has met since its last move, so the fence covers the data of all its threads. */
DEVICE bool enqueue(proxy_request request) {
  uint64_t ticket = atomicAdd((unsigned long long *)&own_control()->requests, 1);
  if (!await_completed(minus_or_zero(ticket + 1, FIFO_SLOTS), request.peer)) return false;
  volatile proxy_request *slot = &state.own.fifo->slots[ticket % FIFO_SLOTS];
  slot->from = request.from;
  slot->to = request.to;
  slot->size = request.size;
  slot->peer = request.peer;
  slot->is_credit = request.is_credit;
  fence_system();
  slot->ticket = (uint32_t)(ticket + 1);
  state.requests_made = ticket + 1;
  return true;
}

static __device__ __noinline__ bool run_request(uint32_t word, uint32_t flag) {
  const decoded_instruction op = instructions[word];
  const move_end *operands = ends + word + op.first;
  if (op.opcode == OPCODE_DRAIN) return await_completed(state.requests_made, operands->peer);
  if (op.opcode == OPCODE_SEND)
    return enqueue(send_request(&state.own, &present_item(), operands, op.bytes, extras[word].rows));
  for (uint32_t i = 0; i < op.operands; i++)
    if (!enqueue(notify_request(&state.own, &present_item(), operands[i].peer, operands[i].at, flag))) return false;
  return true;
}
