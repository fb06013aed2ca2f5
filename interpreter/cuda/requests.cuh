/* Requests to the rank's proxy. One thread of a block makes them, which keeps a lane's requests in order. */
#pragma once

#include "interpreter/cuda/decoding.cuh"

/* The acquire pairs with the proxy's release of `completed`. */
DEVICE bool await_completed(uint64_t count, uint32_t peer) {
  for (patience wait; load_acquire(&own_control()->fifo.completed) < count;)
    if (!wait.keep_waiting(&peer)) return false;
  return true;
}

/* The block has met since its last move, so the fence covers the data of all its threads. */
DEVICE bool enqueue(proxy_request request) {
  proxy_fifo *fifo = &own_control()->fifo;
  uint64_t ticket = atomicAdd((unsigned long long *)&fifo->issued, 1);
  if (!await_completed(minus_or_zero(ticket + 1, FIFO_SLOTS), request.peer)) return false;
  volatile proxy_request *slot = &fifo->slots[ticket % FIFO_SLOTS];
  slot->from = request.from;
  slot->to = request.to;
  slot->size = request.size;
  slot->peer = request.peer;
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
    return enqueue(send_request(&state.own, &state.own.items[position.item], operands, op.bytes, extras[word].rows));
  for (uint32_t i = 0; i < op.operands; i++)
    if (!enqueue(notify_request(&state.own, operands[i].peer, operands[i].at, flag))) return false;
  return true;
}
