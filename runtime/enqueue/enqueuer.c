#include "runtime/enqueue/enqueuer.h"

#include "interpreter/protocol/rows.h"
#include "runtime/enqueue/collective.h"
#include "runtime/enqueue/group.h"
#include "runtime/enqueue/launch_time.h"
#include "runtime/enqueue/overlaps.h"
#include "runtime/enqueue/row_operator.h"

status enqueuer_open(enqueuer *self, const enqueue_context *context) {
  self->context = *context;
  self->work_lists.heap = &context->programs->heap;
  self->allowed_kernels = ALL_KERNELS;
  self->needs_own_stream =
      !context->shared_launch && context->peers->peers[context->info->rank].gpu_ranks_in_process != 1;
  TRY(shape_cache_open(&self->shapes));
  TRY(launch_builder_open(&self->builder, context));

  self->kernels = arena_allocate(&self->builder.memory, 1, kernel_cache_bytes());
  return self->kernels ? OK : ERROR_MEMORY;
}

void enqueuer_close(enqueuer *self) {
  plan_reaper_close(&self->reaper, self->context.device);
  shape_cache_close(&self->shapes);
  work_lists_close(&self->work_lists);
  launch_builder_close(&self->builder);
}

status enqueuer_check_stream(const enqueuer *self, void *stream) {
  if (stream || !self->needs_own_stream) return OK;
  return FAIL(ERROR_ARGUMENT,
              "ranks that share a GPU would wait for each other on the default stream; give each its own");
}

static status add_collective(enqueuer *self, const weft_call *call) {
  /* A tuner's choice goes into a copy of the call, as if the user had named that plan. */
  hooks *tuner = &self->context.observer->hooks;
  weft_call tuned;
  if (tuner->callbacks.choose && !call->plan) {
    tuned = *call;
    TRY(hooks_choose(tuner, &tuned, self->builder.stream ? *self->builder.stream : NULL));
    call = &tuned;
  }

  call_shape *shape;
  TRY(shape_cache_find(&self->shapes, &self->context, call, (call_role){0}, &shape));
  return collective_add(&self->context, call, shape, &self->builder);
}

static inline status begin_launch(enqueuer *self, void *const *stream) {
  if (plan_reaper_is_due(&self->reaper, &self->shapes))
    TRY(plan_reaper_look(&self->reaper, &self->context, &self->shapes, self->kernels, stream));

  launch_builder_begin(&self->builder, stream);
  return OK;
}

static status add_calls(enqueuer *self, const weft_call *calls, size_t count, void *const *stream) {
  TRY(begin_launch(self, stream));
  self->builder.has_several_calls = count > 1;
  for (size_t i = 0; i < count; i++) {
    weft_call storage;
    const weft_call *call;
    TRY(call_at(calls, i, &storage, &call));
    TRY(check_type(call->type));

    if (is_p2p(call))
      TRY(p2p_add_call(&self->context, &self->p2p_programs, call, &self->builder));
    else
      TRY(add_collective(self, call));
  }
  if (!self->builder.collectives.count) return OK;

  TRY(overlaps_find(&self->builder));
  return group_fuse(&self->context, &self->shapes, &self->builder);
}

/* Keeps what a launch uses for as long as the launch, or the graph that captures it, can run. */
static status keep_alive(enqueuer *self, void *stream, bool *is_captured) {
  const enqueue_context *context = &self->context;
  const launch_builder *builder = &self->builder;
  device *gpu = context->device;
  /* Asking the driver takes time, and most launches have nothing to keep. */
  if (!context->proxy && !builder->graph_refs.count && !builder->freeable_programs.count) return OK;

  uint64_t capture = gpu->backend->capture_id(gpu, stream);
  VECTOR_EACH (id, builder->freeable_programs) TRY(program_store_keep(context->programs, *id, stream, capture));
  *is_captured = capture != 0;
  if (!*is_captured) return OK;

  VECTOR_EACH (reference, builder->graph_refs) TRY(gpu->backend->graph_retain(gpu, stream, *reference));
  return context->proxy ? gpu->backend->graph_retain(gpu, stream, proxy_graph_ref(context->proxy)) : OK;
}

/* A launch that only moves rows within the rank has nothing to do with its peers or its proxy. */
static bool involves_peers(const launch *next) { return next->item_count || next->p2p_lists; }

static void wake_proxy(enqueuer *self, bool is_captured) {
  launch *next = &self->builder.launch;
  if (self->context.proxy && involves_peers(next))
    next->serial = proxy_announce_launch(self->context.proxy, &self->builder.remote_peers, is_captured);
}

static __attribute__((noinline)) status start_on_gpu(enqueuer *self, void *stream) {
  const enqueue_context *context = &self->context;
  launch_builder *builder = &self->builder;
  bool is_captured = false;
  bool needs_place = work_list_needs_place(builder);
  builder->launch.work_list = needs_place ? builder->items.at : NULL;
  if (involves_peers(&builder->launch)) TRY(keep_alive(self, stream, &is_captured));
  wake_proxy(self, is_captured);

  launch_request request = {.launch = &builder->launch,
                            .items = builder->items.at,
                            .facts = builder->facts.at,
                            .room = needs_place ? (char *)decoded_part_of(&builder->launch) : NULL,
                            .room_bytes = launch_builder_room_bytes(builder),
                            .arenas = context->arenas->all,
                            .blocks = builder->blocks,
                            .is_shared = context->shared_launch != NULL,
                            .has_device_scalars = builder->scalars.count != 0};
  kernel_launch *chosen = &self->last_launch;
  kernel_choose(&request, self->allowed_kernels, self->kernels, chosen);
  self->kernel_launches[chosen->kernel]++;
  if (needs_place) TRY(work_lists_place(&self->work_lists, builder, chosen, stream));

  if (context->shared_launch) return shared_launch_join(context->shared_launch, context->slot, chosen, stream);
  TRY(context->device->backend->launch(context->device, chosen, stream));

  registry_release_graph_regions(context->registry, stream);
  return OK;
}

/* The CPU has one interpreter, which reads the builder's own list. It returns when the work is done or has failed. */
static status run_on_cpu(enqueuer *self, void *stream) {
  launch_builder *builder = &self->builder;
  builder->launch.work_list = builder->items.at;
  wake_proxy(self, false);

  self->last_launch.blocks = builder->blocks;
  self->last_launch.parameter = &builder->launch;
  device *cpu = self->context.device;
  status result = cpu->backend->launch(cpu, &self->last_launch, stream);
  if (self->context.proxy) proxy_await_giving_up(self->context.proxy);
  return result;
}

static status start_launch(enqueuer *self, void *stream) {
  if (!self->builder.blocks) return OK;
  bool on_gpu = self->context.device->backend->is_asynchronous;
  status result = on_gpu ? start_on_gpu(self, stream) : run_on_cpu(self, stream);

  /* Peers would wait for a launch that has failed, so that ends the communicator. A refusal is the same on all. */
  if (result == ERROR_UNAVAILABLE) return result;
  if (result != OK) return health_fail(self->context.health, result);
  if (!on_gpu) TRY(health_check(self->context.health));
  return self->builder.final_copies.count ? collective_make_final_copies(&self->context, &self->builder, stream) : OK;
}

static __attribute__((noinline)) status start_observed(enqueuer *self, const weft_call *calls, size_t count,
                                                       void *stream) {
  launch_builder *builder = &self->builder;
  observed_launch seen = {.calls = calls,
                          .call_count = count,
                          .records = builder->records.at,
                          .record_count = builder->records.count,
                          .p2p_ops = builder->p2p_ops.at,
                          .stream = stream,
                          .work = &builder->launch,
                          .kernel = &self->last_launch,
                          .is_shared = self->context.shared_launch != NULL};

  observer_before(self->context.observer, &seen);
  status result = start_launch(self, stream);
  observer_after(self->context.observer, &seen, builder->blocks ? self->last_launch.kernel : NONE, result);
  return result;
}

/* `calls` are what the builder's work was made of, as hooks are to see them. */
static status finish_and_start(enqueuer *self, const weft_call *calls, size_t count, void *stream) {
  TRY(launch_builder_finish(&self->builder));

  recorder *flight_recorder = &self->context.health->recorder;
  if (recorder_is_on(flight_recorder)) {
    VECTOR_EACH (record, self->builder.records) recorder_add(flight_recorder, record);
  }

  if (self->context.observer->sees_launches) return start_observed(self, calls, count, stream);
  return start_launch(self, stream);
}

/* A short call on the CPU would spend a tenth of its time on the frames of these steps, so they become one function. */
__attribute__((flatten)) status enqueuer_run(enqueuer *self, const weft_call *calls, size_t count, void *stream) {
  TRY(enqueuer_check_stream(self, stream));
  TRY(add_calls(self, calls, count, &stream));
  return finish_and_start(self, calls, count, stream);
}

status enqueuer_prepare(enqueuer *self, const weft_call *call) {
  TRY(add_calls(self, call, 1, NULL));
  if (self->context.proxy) proxy_request_links(self->context.proxy, &self->builder.remote_peers);
  return OK;
}

status enqueuer_estimate(enqueuer *self, const weft_call *calls, size_t count, double *microseconds) {
  TRY(add_calls(self, calls, count, NULL));
  return launch_time(&self->context, &self->builder, microseconds);
}

status enqueuer_run_rows(enqueuer *self, const rows_launch *rows, void *stream) {
  launch_builder *builder = &self->builder;
  launch_builder_begin(builder, &stream);
  builder->launch.rows = rows->local;

  /* Even a rank with no rows has a block, since ranks that share a launch must all take part in it. */
  uint64_t pieces = rows->local.bytes / ROW_PIECE_BYTES + 1;
  builder->blocks = (uint32_t)min_u64(pieces, self->context.target.blocks);

  for (uint32_t i = 0; i < rows->transfer_count; i++)
    TRY(p2p_add_rows(&self->context, &self->p2p_programs, &rows->transfers[i], builder));
  return finish_and_start(self, rows->seen_as, rows->seen_as ? 1 : 0, stream);
}

status enqueuer_run_operator(enqueuer *self, const operator_launch *wanted, void *stream) {
  TRY(begin_launch(self, &stream));
  TRY(operator_launch_add(&self->context, &self->shapes, wanted, &self->builder));
  return finish_and_start(self, wanted->call, wanted->call ? 1 : 0, stream);
}
