/* Requests to a rank's proxy, through its FIFO in host memory. All blocks of the rank share the FIFO. One thread of a
 * block makes that block's requests, which keeps those of a lane in order. */
#ifndef WEFT_INTERPRETER_PROTOCOL_REQUESTS_H
#define WEFT_INTERPRETER_PROTOCOL_REQUESTS_H

#include "interpreter/protocol/host_counts.h"

/* Tells the proxy how much a launch will ask of it, so that it knows when it may sleep. One thread of block 0 does so.
 * The fence releases the two totals, and pairs with the proxy's acquire of `begun`. While a graph lives the proxy never
 * sleeps, so a captured launch has no serial number and needs no fence. */
PROTOCOL void publish_totals(const launch *work, uint64_t first_pass, launch_totals totals) {
  control_block *control = control_of(work->arena);
  uint64_t requests_due = control->requests_due + totals.requests;
  control->requests_due = requests_due;
  ordered_store(&work->fifo->requests_due, requests_due, ORDER_RELAXED);
  ordered_store(&work->fifo->passes_due, count_of_pass(first_pass) + totals.passes, ORDER_RELAXED);

  if (!work->serial) return;
  ordered_fence(SCOPE_SYSTEM);
  ordered_store(&work->fifo->begun, work->serial, ORDER_RELAXED);
}

/* For a launch without a fused group. */
PROTOCOL void publish_launch(const launch *work, uint64_t first_pass) {
  launch_totals totals = {.passes = work->passes, .requests = work->requests};
  publish_totals(work, first_pass, totals);
}

/* For a launch with one, once the ranks have decided how to run it. */
PROTOCOL void publish_group(const launch *work, uint64_t first_pass, bool is_fused) {
  publish_totals(work, first_pass, is_fused ? work->fused : work->lone);
}

/* The acquire pairs, through the copy, with the proxy's release of `completed`. */
PROTOCOL bool poll_completed(const launch *work, uint64_t count) {
  control_block *control = control_of(work->arena);
  if (ordered_load(&control->known_completed, ORDER_ACQUIRE) >= count) return true;

  copy_host_count(&work->fifo->completed, &control->known_completed, &control->is_copying_completed);
  return ordered_load(&control->known_completed, ORDER_ACQUIRE) >= count;
}

/* Waits until the proxy is done with the rank's first `count` requests. */
PROTOCOL_WAIT bool await_completed(const launch *work, uint64_t count, uint32_t peer, spin_wait *wait) {
  SPIN_UNTIL(poll_completed(work, count), wait, &peer);
  return true;
}

PROTOCOL bool batch_has_data(const request_batch *batch) {
  NO_UNROLL
  for (uint32_t i = 0; i < batch->count; i++)
    if (batch->held[i].size) return true;
  return false;
}

/* Puts the batch into the FIFO once that has room. It must not be empty. */
PROTOCOL_WAIT bool post_requests(const launch *work, request_batch *batch, spin_wait *wait) {
  /* The numbers only reserve slots, so they need no order. */
  const uint64_t first = relaxed_add(&control_of(work->arena)->requests, batch->count);
  batch->made = first + batch->count;
  if (!await_completed(work, minus_or_zero(batch->made, FIFO_SLOTS), batch->held[0].peer, wait)) return false;

  /* The fence releases the data, and pairs with the proxy's acquire of the words below. On the GPU a barrier has
   * followed the block's last move, so the fence covers the writes of all its threads. */
  if (batch_has_data(batch)) ordered_fence(SCOPE_SYSTEM);

  /* The proxy looks for the first request. That is written last, so as a rule the proxy finds the batch whole. */
  NO_UNROLL
  for (uint32_t i = batch->count; i-- > 0;) {
    const fifo_slot packed = pack_request(batch->held[i], first + i);
    fifo_slot *slot = &work->fifo->slots[(first + i) % FIFO_SLOTS];
    for (int word = 0; word < REQUEST_WORDS; word++)
      ordered_store(&slot->words[word], packed.words[word], ORDER_RELAXED);
  }
  batch->count = 0;
  return true;
}

/* Adds a request to the batch. The caller sees to it that post_requests follows before the block waits for a peer. */
PROTOCOL_WAIT bool hold_request(const launch *work, request_batch *batch, proxy_request request, spin_wait *wait) {
  if (batch->count == BATCH_REQUESTS && !post_requests(work, batch, wait)) return false;

  batch->held[batch->count] = request;
  batch->count++;
  return true;
}

#endif
