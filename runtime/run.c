/* From calls to launches. */
#include "runtime/work_item.h"

static status item_at(weft_comm *comm, const weft_call *calls, size_t index, void *const *stream, work_item *item) {
  weft_call call;
  TRY(struct_read("weft_call", (const char *)calls + index * calls->size, &call, sizeof call));
  if (!call.plan) {
    request wanted;
    TRY(request_from_call(&call, comm->launch.rank, comm->launch.ranks, &wanted));
    TRY(selector_choose(comm->selector, &wanted, &call.plan));
  }
  return work_item_from_call(comm, &call, stream, item);
}

static status launch_items(weft_comm *comm, void *stream) {
  launch *l = &comm->launch;
  uint32_t blocks = 0;
  uint64_t requests = 0;
  l->passes = 0;
  for (const work_item *item = l->items; item < l->items + l->item_count; item++) {
    blocks = max_u32(blocks, item->lanes);
    uint64_t passes = divide_up(item->chunk_bytes, item->slice_bytes);
    l->passes += passes;
    requests += passes * comm->code.entries.at[item->program].program->ranks[l->rank].requests;
  }
  if (!blocks) return OK;
  if (comm->proxy)
    proxy_expect(comm->proxy, l->passes, requests, comm->device->backend->is_capturing(comm->device, stream));
  status result = comm->crowd ? crowd_launch(comm->crowd, comm->seat, l, blocks, stream)
                              : comm->device->backend->launch(comm->device, l, blocks, stream);
  l->item_count = 0;
  if (result != OK) return result == ERROR_UNAVAILABLE ? result : comm_break(comm, result);
  return comm->device->backend->is_asynchronous ? OK : comm_check(comm);
}

static status run_group(weft_comm *comm, const weft_call *calls, size_t count, void *stream) {
  REQUIRE(comm);
  TRY(comm_check(comm));
  if (!count) return OK;
  REQUIRE(calls);
  if (!stream && comm->device_ranks > 1 && !comm->crowd)
    return FAIL(ERROR_ARGUMENT,
                "ranks that share a GPU would wait for each other on the default stream; give each its own");
  launch *l = &comm->launch;
  /* Calls past the first launch are checked before it, so that a refused group has run nothing. */
  for (size_t i = LAUNCH_ITEMS; i < count; i++) TRY(item_at(comm, calls, i, &stream, l->items));
  l->item_count = 0;
  for (size_t i = 0; i < count; i++) {
    work_item *item = &l->items[l->item_count];
    TRY(item_at(comm, calls, i, &stream, item));
    l->item_count += item->lanes > 0;
    if (l->item_count == LAUNCH_ITEMS) TRY(launch_items(comm, stream));
  }
  return launch_items(comm, stream);
}

weft_status weft_run_group(weft_comm *comm, const weft_call *calls, size_t count, void *stream) {
  return to_public(run_group(comm, calls, count, stream));
}

weft_status weft_run(weft_comm *comm, const weft_call *call, void *stream) {
  return weft_run_group(comm, call, 1, stream);
}

static status prepare(weft_comm *comm, const weft_call *call) {
  work_item item;
  REQUIRE(comm);
  REQUIRE(call);
  return item_at(comm, call, 0, NULL, &item);
}

weft_status weft_prepare(weft_comm *comm, const weft_call *call) { return to_public(prepare(comm, call)); }

static status explain(const weft_comm *comm, const weft_call *call, char *text, size_t size) {
  weft_call known;
  request wanted;
  REQUIRE(comm);
  REQUIRE(call);
  if (!text || !size) return FAIL(ERROR_ARGUMENT, "there is no room for the text");
  TRY(struct_read("weft_call", call, &known, sizeof known));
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
