/* From calls to launches. */
#include <string.h>

#include "runtime/comm/comm.h"

/* The driver passes a copy of this size on without waiting for the stream. */
enum { COPY_PIECE_BYTES = 32 << 10 };

void batch_begin(weft_comm *comm, void *const *stream) {
  batch *b = &comm->batch;
  launch *l = &comm->launch;
  b->stream = stream;
  b->keeps_notes = comm->observer.recorder.ring || comm->observer.sees_calls;
  b->facts.count = 0;
  b->blocks = b->items.count = b->p2p_ops.count = b->graph_refs.count = b->notes.count = b->scalars.count = 0;
  l->passes = l->requests = l->p2p_lists = l->stripes = 0;
  l->rows.bytes = l->rows.row_bytes = 0;
}

static status gather_calls(weft_comm *comm, const weft_call *calls, size_t count, void *const *stream) {
  batch_begin(comm, stream);
  for (size_t i = 0; i < count; i++) {
    weft_call known;
    const weft_call *call;
    TRY(call_at(calls, i, &known, &call));
    if ((unsigned)call->type >= TYPE_COUNT) return FAIL(ERROR_ARGUMENT, "%d is not a weft_type", (int)call->type);
    if (comm->observer.hooks.choose && !call->plan && !is_p2p(call)) {
      known = *call;
      call = &known;
      TRY(hooks_choose(comm, &known, stream ? *stream : NULL));
    }
    TRY(is_p2p(call) ? batch_add_transfers(comm, call) : batch_add_collective(comm, call));
  }
  return OK;
}

/* Eager launches follow each other, so one place serves them all. A graph gets its own. */
static status spill(weft_comm *comm, size_t size, void *stream) {
  batch *b = &comm->batch;
  device *d = comm->device;
  if (d->backend->is_capturing(d, stream))
    return device_heap_upload(&comm->code.heap, b->items.at, size, NULL, (const void **)&comm->launch.work_list);
  if (size > b->spill_bytes) {
    TRY(device_heap_take(&comm->code.heap, 2 * size, &b->spill));
    b->spill_bytes = 2 * size;
  }
  comm->launch.work_list = b->spill;
  for (size_t done = 0; done < size; done += COPY_PIECE_BYTES)
    TRY(d->backend->copy(d, (char *)b->spill + done, (char *)b->items.at + done, min_u64(size - done, COPY_PIECE_BYTES),
                         stream));
  return OK;
}

static status fetch_scalars(weft_comm *comm, void *stream) {
  VECTOR_EACH (each, comm->batch.scalars)
    TRY(comm->device->backend->copy(comm->device, (void *)&comm->launch.work_list[each->item].own.scalar, each->from,
                                    each->bytes, stream));
  return OK;
}

static status place_lists(weft_comm *comm, void *stream) {
  const batch *b = &comm->batch;
  launch *l = &comm->launch;
  size_t size = b->items.count * sizeof(work_item) + b->p2p_ops.count * sizeof(p2p_op);
  l->work_list = comm->device->backend->is_asynchronous ? NULL : b->items.at;
  if (l->work_list) return OK;
  if (size > sizeof l->items || b->scalars.count) {
    TRY(spill(comm, size, stream));
    return fetch_scalars(comm, stream);
  }
  return OK;
}

static status keep_alive(weft_comm *comm, void *stream) {
  device *d = comm->device;
  if ((!comm->proxy && !comm->batch.graph_refs.count) || !(comm->launch.item_count || comm->launch.p2p_lists))
    return OK;
  bool captured = d->backend->is_capturing(d, stream);
  if (captured && comm->proxy) TRY(d->backend->hold(d, stream, proxy_graph_ref(comm->proxy)));
  for (uint32_t i = 0; captured && i < comm->batch.graph_refs.count; i++)
    TRY(d->backend->hold(d, stream, comm->batch.graph_refs.at[i]));
  if (comm->proxy) comm->launch.serial = proxy_expect(comm->proxy, captured);
  return OK;
}

static status start_kernel(weft_comm *comm, void *stream) {
  batch *b = &comm->batch;
  TRY(place_lists(comm, stream));
  TRY(keep_alive(comm, stream));

  kernel_launch chosen = {.blocks = b->blocks, .parameter = &comm->launch};
  if (comm->device->backend->is_asynchronous) {
    launch_request wanted = {.launch = &comm->launch,
                             .items = b->items.at,
                             .facts = b->facts.at,
                             .p2p_op_count = b->p2p_ops.count,
                             .arenas = comm->arenas,
                             .blocks = b->blocks,
                             .is_shared = comm->shared_launch,
                             .has_device_scalars = b->scalars.count};
    kernel_choose(&wanted, ALL_KERNELS, b->kernels, &chosen);
  }
  if (comm->shared_launch) return shared_launch_join(comm->shared_launch, comm->slot, &chosen, stream);
  return comm->device->backend->launch(comm->device, &chosen, stream);
}

static status start_or_break(weft_comm *comm, void *stream) {
  if (!comm->batch.blocks) return OK;
  status result = start_kernel(comm, stream);
  if (result != OK) return result == ERROR_UNAVAILABLE ? result : comm_break(comm, result);
  return comm->device->backend->is_asynchronous ? OK : comm_check(comm);
}

status batch_launch(weft_comm *comm, const weft_call *calls, size_t count, void *stream) {
  batch *b = &comm->batch;
  comm->launch.item_count = b->items.count;
  if (b->p2p_ops.count) TRY(batch_finish_transfers(comm));
  recorder_add(&comm->observer.recorder, b->notes.at, b->notes.count);
  if (!comm->observer.sees_calls) return start_or_break(comm, stream);
  observer_before(comm, calls, count, stream);
  return observer_after(comm, calls, count, stream, start_or_break(comm, stream));
}

status batch_check_stream(const weft_comm *comm, void *stream) {
  if (stream || comm->device_ranks <= 1 || comm->shared_launch) return OK;
  return FAIL(ERROR_ARGUMENT,
              "ranks that share a GPU would wait for each other on the default stream; give each its own");
}

static status run_group(weft_comm *comm, const weft_call *calls, size_t count, void *stream) {
  REQUIRE(comm);
  TRY(comm_check(comm));
  if (!count) return OK;
  REQUIRE(calls);
  TRY(batch_check_stream(comm, stream));
  TRY(gather_calls(comm, calls, count, &stream));
  return batch_launch(comm, calls, count, stream);
}

weft_status weft_run_group(weft_comm *comm, const weft_call *calls, size_t count, void *stream) {
  return to_public(run_group(comm, calls, count, stream));
}

weft_status weft_run(weft_comm *comm, const weft_call *call, void *stream) {
  return weft_run_group(comm, call, 1, stream);
}

static status prepare(weft_comm *comm, const weft_call *call) {
  REQUIRE(comm);
  REQUIRE(call);
  return gather_calls(comm, call, 1, NULL);
}

weft_status weft_prepare(weft_comm *comm, const weft_call *call) { return to_public(prepare(comm, call)); }

static status explain(const weft_comm *comm, const weft_call *call, char *text, size_t size) {
  weft_call known;
  request wanted;
  REQUIRE(comm);
  REQUIRE(call);
  if (!text || !size) return FAIL(ERROR_ARGUMENT, "there is no room for the text");
  TRY(struct_read("weft_call", call, &known, sizeof known));
  if (is_p2p(&known)) return snprintf(text, size, "sends and receives: built-in pairwise\n"), OK;
  TRY(request_from_call(&known, comm->launch.rank, comm->launch.ranks, &wanted));
  FILE *stream = fmemopen(text, size, "w");
  if (!stream) return FAIL(ERROR_MEMORY, "out of memory for an explanation");
  selector_explain(comm->selector, &wanted, stream);
  fclose(stream);
  text[size - 1] = 0;
  return OK;
}

weft_status weft_explain(const weft_comm *comm, const weft_call *call, char *text, size_t size) {
  return to_public(explain(comm, call, text, size));
}
