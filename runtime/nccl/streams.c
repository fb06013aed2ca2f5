/* A launch waits for all its streams and for the communicator's last launch, and holds up all its streams. */
#include "runtime/nccl/layer.h"

enum { PER_THREAD_STREAM = 2 };

static status link_streams(device *d, void **event, void *earlier, void *later) {
  if (!*event) TRY(d->backend->event_create(d, event));
  TRY(d->backend->event_record(d, *event, earlier));
  return later == earlier ? OK : d->backend->event_precede(d, *event, later);
}

/* A capture cannot wait for what is outside it. */
status order_before(stream_order *order, device *d, void *const *streams, size_t count) {
  if (!d->backend->is_asynchronous) return OK;
  uint64_t capture = order->capture = d->backend->capture_of(d, streams[0]);
  for (size_t i = 1; i < count; i++)
    if (d->backend->capture_of(d, streams[i]) != capture)
      return FAIL(ERROR_UNAVAILABLE, "a communicator's streams in a group must all be in one capture, or all in none");
  for (size_t i = 1; i < count; i++) TRY(link_streams(d, &order->joint, streams[i], streams[0]));
  const struct last_launch *last = capture ? &order->captured : &order->eager;
  bool follows = last->stream == streams[0] && (uintptr_t)last->stream != PER_THREAD_STREAM;
  return !last->event || last->capture != capture || follows ? OK
                                                             : d->backend->event_precede(d, last->event, streams[0]);
}

status order_after(stream_order *order, device *d, void *const *streams, size_t count) {
  if (!d->backend->is_asynchronous) return OK;
  struct last_launch *last = order->capture ? &order->captured : &order->eager;
  TRY(link_streams(d, &last->event, streams[0], streams[0]));
  last->stream = streams[0];
  last->capture = order->capture;
  for (size_t i = 1; i < count; i++) TRY(d->backend->event_precede(d, last->event, streams[i]));
  return OK;
}

status order_wait(const stream_order *order, device *d) {
  return order->eager.event ? d->backend->event_wait(d, order->eager.event) : OK;
}

void order_close(stream_order *order, device *d) {
  void *const events[] = {order->joint, order->eager.event, order->captured.event};
  for (size_t i = 0; i < COUNT_OF(events); i++)
    if (events[i]) d->backend->event_destroy(d, events[i]);
}
