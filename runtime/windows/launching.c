/* Turns puts, signals and waits into ops, and those into as few launches as keep their order. */
#include <inttypes.h>

#include "runtime/windows/window_set.h"

typedef struct {
  uintptr_t begin, end;
} byte_range;

static byte_range range_of(uintptr_t begin, uint64_t bytes) {
  return (byte_range){.begin = begin, .end = begin + bytes};
}

static bool ranges_overlap(byte_range a, byte_range b) { return max_u64(a.begin, b.begin) < min_u64(a.end, b.end); }

static byte_range source_of(const one_sided_op *op) { return range_of((uintptr_t)op->from, op->count); }

/* A relayed put writes nothing that this process sees. */
static byte_range destination_of(const one_sided_op *op) {
  return range_of(op->to, op->way == ONE_SIDED_DIRECT ? op->count : 0);
}

/* ---- From a call to an op. */

static status make_signal(const window_set *set, one_sided_op *op) {
  const window_context *context = &set->context;
  bool is_on_other_host = peer_table_needs_proxy(context->peers, context->info->rank, op->peer);
  op->way = is_on_other_host ? ONE_SIDED_RELAYED : ONE_SIDED_DIRECT;
  return OK;
}

static status make_put(window_set *set, const weft_one_sided_call *call, one_sided_op *op) {
  const weft_window *window = call->window;
  if (!window_set_has(set, window))
    return FAIL(ERROR_ARGUMENT, "a put needs a window of its communicator that has not been destroyed");

  const window_part *part = &window->parts[op->peer];
  if (call->bytes > part->size || call->offset > part->size - call->bytes)
    return FAIL(ERROR_ARGUMENT,
                "a put of %zu bytes at offset %zu passes the end of the window, which has %" PRIu64 " on rank %u",
                call->bytes, call->offset, part->size, op->peer);
  if (!call->bytes) return make_signal(set, op);
  if (!call->input) return FAIL(ERROR_ARGUMENT, "the input of a put is NULL");
  if (!part->address && !set->relay)
    return FAIL(ERROR_UNAVAILABLE, "the window of rank %u is of a kind of memory that other GPUs cannot reach",
                op->peer);

  op->from = call->input;
  op->to = part->address + call->offset;
  op->count = call->bytes;
  op->window = window->number;
  op->way = part->address ? ONE_SIDED_DIRECT : ONE_SIDED_RELAYED;
  return ranges_overlap(source_of(op), destination_of(op)) ? FAIL(ERROR_ARGUMENT, "a put overlaps its own input") : OK;
}

static status make_op(window_set *set, const weft_one_sided_call *calls, size_t index, one_sided_op *op) {
  weft_one_sided_call call;
  TRY(struct_read("weft_one_sided_call", (const char *)calls + index * calls->size, &call, sizeof call));
  const uint32_t ranks = set->context.info->ranks;
  if ((uint32_t)call.peer >= ranks) return FAIL(ERROR_ARGUMENT, "peer %d is not among the %u ranks", call.peer, ranks);

  *op = (one_sided_op){.peer = (uint16_t)call.peer};
  switch (call.kind) {
  case WEFT_PUT: return make_put(set, &call, op);
  case WEFT_SIGNAL: return make_signal(set, op);
  case WEFT_WAIT:
    if (call.signals > UINT32_MAX) return FAIL(ERROR_ARGUMENT, "a wait for %zu signals is too long", call.signals);
    op->way = ONE_SIDED_WAIT;
    op->count = call.signals;
    return OK;
  }
  return FAIL(ERROR_ARGUMENT, "%d is not a weft_one_sided_kind", (int)call.kind);
}

/* ---- From ops to launches. */

/* A launch makes the copies of its direct puts before all else, and in any order. */
static bool must_copy_after(const one_sided_op *put, const one_sided_op *earlier) {
  if (earlier->way == ONE_SIDED_WAIT) return true;
  return ranges_overlap(destination_of(put), destination_of(earlier)) ||
         ranges_overlap(destination_of(put), source_of(earlier)) ||
         ranges_overlap(source_of(put), destination_of(earlier));
}

static bool fits_launch(const one_sided_launch *work, const one_sided_op *op) {
  if (work->op_count == MAX_ONE_SIDED_OPS) return false;
  if (op->way != ONE_SIDED_DIRECT || !op->count) return true;

  for (uint32_t i = 0; i < work->op_count; i++)
    if (must_copy_after(op, &work->ops[i])) return false;
  return true;
}

static void add_op(const window_set *set, one_sided_launch *work, one_sided_op op) {
  for (uint32_t i = 0; i < work->op_count; i++)
    op.follows_relayed |= work->ops[i].way == ONE_SIDED_RELAYED && work->ops[i].peer == op.peer;

  if (op.way == ONE_SIDED_RELAYED) {
    work->outbox = relay_outbox(set->relay);
    work->piece_bytes = relay_piece_bytes(set->relay);
  }
  work->ops[work->op_count] = op;
  work->op_count++;
}

/* Leaves the launch empty. Peers would wait for one that has failed, so that ends the communicator. */
static status start_launch(const window_set *set, one_sided_launch *work, void *stream) {
  const window_context *context = &set->context;
  if (work->outbox) relay_wake(set->relay);

  device *owner = context->device;
  status result = owner->backend->launch_one_sided(owner, work, context->blocks, stream);
  if (result != OK) return health_fail(context->health, result);

  work->op_count = 0;
  work->outbox = NULL;
  return owner->backend->is_asynchronous ? OK : health_check(context->health);
}

status window_set_run(window_set *set, const weft_one_sided_call *calls, size_t count, void *stream) {
  if (!set->made) return FAIL(ERROR_UNAVAILABLE, "the communicator has made no window, which even a signal needs");

  one_sided_op op;
  for (size_t i = 0; i < count; i++) TRY(make_op(set, calls, i, &op));

  const window_context *context = &set->context;
  one_sided_launch work = {.arena = context->arenas->own,
                           .arenas = context->arenas->all_on_device,
                           .report = context->health->report,
                           .timeout_ns = context->info->call_timeout_ns,
                           .signals_start = context->arenas->layout.signals_start,
                           .rank = context->info->rank,
                           .ranks = context->info->ranks};
  for (size_t i = 0; i < count; i++) {
    TRY(make_op(set, calls, i, &op));
    if (!fits_launch(&work, &op)) TRY(start_launch(set, &work, stream));
    add_op(set, &work, op);
  }
  return start_launch(set, &work, stream);
}
