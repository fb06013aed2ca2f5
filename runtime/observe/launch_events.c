#include "runtime/observe/launch_events.h"

#include <unistd.h>

/* NCCL's names. A plan that states no collective of NCCL's has one of weft's own. */
static const char *const function_names[] = {[WEFT_CUSTOM] = "Custom",       [WEFT_ALLREDUCE] = "AllReduce",
                                             [WEFT_ALLGATHER] = "AllGather", [WEFT_REDUCESCATTER] = "ReduceScatter",
                                             [WEFT_ALLTOALL] = "AlltoAll",   [WEFT_BROADCAST] = "Broadcast",
                                             [WEFT_REDUCE] = "Reduce",       [WEFT_GATHER] = "Gather",
                                             [WEFT_SCATTER] = "Scatter",     [WEFT_SENDRECV] = "SendRecv",
                                             [WEFT_SEND] = "Send",           [WEFT_RECEIVE] = "Recv"};

/* NCCL gives a profiler no name for unsigned bytes, and Inspector takes the size from the name. */
static const char *const element_type_names[ELEMENT_TYPES] = {
    [WEFT_I8] = "ncclInt8",       [WEFT_U8] = "ncclInt8",         [WEFT_I32] = "ncclInt32",
    [WEFT_U32] = "ncclUint32",    [WEFT_I64] = "ncclInt64",       [WEFT_U64] = "ncclUint64",
    [WEFT_F16] = "ncclFloat16",   [WEFT_F32] = "ncclFloat32",     [WEFT_F64] = "ncclFloat64",
    [WEFT_BF16] = "ncclBfloat16", [WEFT_E4M3] = "ncclFloat8e4m3", [WEFT_E5M2] = "ncclFloat8e5m2"};

/* ---- The events of enqueuing. */

/* Returns NULL for an event that the plugin does not want. */
static void *start(const event_reporter *reporter, const launch_events *events, event_description description) {
  if (!(description.type & (uint64_t)events->wanted)) return NULL;
  description.rank = (int)reporter->describer.info->rank;
  return profiler_start_event(&reporter->plugin, &description);
}

/* Neither a request to the proxy nor a flag says which call it serves. So all that a launch sends to a peer goes to its
 * first send to that peer, or else to its first collective, and likewise what it receives. Returns NULL if there is
 * neither. */
static profiled_call *owner_of_transfer(const launch_events *events, uint32_t peer, bool sends) {
  VECTOR_EACH (call, events->described.calls)
    if (call->record.kind == (sends ? WEFT_SEND : WEFT_RECEIVE) && call->record.other == peer) return call;
  VECTOR_EACH (call, events->described.calls)
    if (is_collective(call->made_as)) return call;
  return NULL;
}

/* Returns NULL if there is no call for it, or no room. */
static profiled_transfer *start_transfer(event_reporter *reporter, launch_events *events, uint32_t peer, bool sends,
                                         uint64_t step_bytes) {
  /* NCCL's example has room for so many operations of a call, and does not check that. */
  enum { CHANNELS = 32, COLLECTIVE_OPS_PER_CHANNEL = 32, P2P_OPS_PER_CHANNEL = 1 };

  profiled_call *owner = owner_of_transfer(events, peer, sends);
  if (!owner || !owner->event) return NULL;

  const uint32_t per_channel = is_collective(owner->record.kind) ? COLLECTIVE_OPS_PER_CHANNEL : P2P_OPS_PER_CHANNEL;
  const uint32_t channel = owner->proxy_ops / per_channel;
  if (channel == CHANNELS || VECTOR_RESERVE(&reporter->describer.memory, events->transfers, 1) != OK) return NULL;
  owner->proxy_ops++;

  event_description op = {.type = EVENT_PROXY_OP,
                          .parent = owner->event,
                          .proxy_op = {.process = getpid(),
                                       .channel = (uint8_t)channel,
                                       .peer = (int)peer,
                                       .step_bytes = (int)min_u64(step_bytes, INT32_MAX),
                                       .sends = sends}};
  profiled_transfer *added = &events->transfers.at[events->transfers.count++];
  *added = (profiled_transfer){.peer = peer, .sends = sends, .event = start(reporter, events, op)};
  profiler_record_state(&reporter->plugin, added->event, STATE_OP_IS_IN_PROGRESS, 0);
  return added;
}

/* A peer writes straight into the arena, so a receiver has no steps to report. */
static void start_receiving(event_reporter *reporter, launch_events *events) {
  if (!reporter->channels || !(events->wanted & EVENT_PROXY_OP)) return;
  RANK_SET_EACH (sender, &events->described.remote_senders) start_transfer(reporter, events, sender, false, 0);
}

static void start_collective(event_reporter *reporter, const launch_events *events, profiled_call *call) {
  const call_record *record = &call->record;
  const int root = record->other == NO_RANK ? 0 : record->other;
  event_description api = {.type = EVENT_COLLECTIVE_API,
                           .parent = events->group_api,
                           .collective_api = {.function = function_names[record->kind],
                                              .count = record->count,
                                              .element_type = element_type_names[record->type],
                                              .root = root,
                                              .stream = events->stream,
                                              .is_captured = events->is_captured}};
  call->api_event = start(reporter, events, api);

  event_description task = {.type = EVENT_COLLECTIVE,
                            .parent = call->api_event,
                            .collective = {.sequence = reporter->calls_so_far[record->kind],
                                           .function = function_names[record->kind],
                                           .input = call->input,
                                           .output = call->output,
                                           .count = record->count,
                                           .root = root,
                                           .element_type = element_type_names[record->type],
                                           .channels = reporter->channels,
                                           .algorithm = call->plan_name,
                                           .protocol = call->uses_packets ? "LL" : "SIMPLE",
                                           .group = events->group}};
  call->event = start(reporter, events, task);
  reporter->calls_so_far[record->kind]++;
}

static void start_p2p(const event_reporter *reporter, const launch_events *events, profiled_call *call) {
  const call_record *record = &call->record;
  event_description api = {.type = EVENT_P2P_API,
                           .parent = events->group_api,
                           .p2p_api = {.function = function_names[call->made_as],
                                       .count = record->count,
                                       .element_type = element_type_names[record->type],
                                       .stream = events->stream,
                                       .is_captured = events->is_captured}};
  call->api_event = start(reporter, events, api);

  event_description task = {.type = EVENT_P2P,
                            .parent = call->api_event,
                            .p2p = {.function = function_names[record->kind],
                                    .buffer = call->output,
                                    .element_type = element_type_names[record->type],
                                    .count = record->count,
                                    .peer = record->other,
                                    .channels = reporter->channels,
                                    .group = events->group}};
  call->event = start(reporter, events, task);
}

void launch_events_start(event_reporter *reporter, launch_events *events) {
  events->wanted = profiler_wanted_events(&reporter->plugin);
  event_description api = {.type = EVENT_GROUP_API, .group_api = {.is_captured = events->is_captured, .depth = 1}};
  events->group_api = start(reporter, events, api);
  events->group = start(reporter, events, (event_description){.type = EVENT_GROUP});

  VECTOR_EACH (call, events->described.calls) {
    call->proxy_ops = 0;
    if (is_collective(call->record.kind))
      start_collective(reporter, events, call);
    else
      start_p2p(reporter, events, call);
  }

  event_description kernel = {
      .type = EVENT_KERNEL_LAUNCH, .parent = events->group_api, .kernel_launch.stream = events->stream};
  events->kernel_launch = start(reporter, events, kernel);
  start_receiving(reporter, events);
}

void launch_events_stop(const event_reporter *reporter, const launch_events *events) {
  profiler_stop_event(&reporter->plugin, events->kernel_launch);
  VECTOR_EACH (call, events->described.calls) {
    profiler_stop_event(&reporter->plugin, call->event);
    profiler_stop_event(&reporter->plugin, call->api_event);
  }
  profiler_stop_event(&reporter->plugin, events->group);
  profiler_stop_event(&reporter->plugin, events->group_api);
}

/* ---- The events of running. */

static profiled_transfer *find_sending(const launch_events *events, uint32_t peer) {
  VECTOR_EACH (transfer, events->transfers)
    if (transfer->sends && transfer->peer == peer) return transfer;
  return NULL;
}

void *launch_events_start_step(event_reporter *reporter, launch_events *events, uint32_t peer, uint64_t bytes) {
  profiled_transfer *transfer = find_sending(events, peer);
  if (!transfer) transfer = start_transfer(reporter, events, peer, true, bytes);
  if (!transfer || !transfer->event) return NULL;

  event_description step = {.type = EVENT_PROXY_STEP, .parent = transfer->event, .proxy_step.number = transfer->steps};
  void *event = start(reporter, events, step);
  transfer->steps++;

  /* The kernel has done these first two waits, before it made the request. */
  profiler_record_state(&reporter->plugin, event, STATE_SEND_AWAITS_GPU, bytes);
  profiler_record_state(&reporter->plugin, event, STATE_SEND_AWAITS_PEER, bytes);
  profiler_record_state(&reporter->plugin, event, STATE_SEND_AWAITS_NETWORK, bytes);
  return event;
}

void launch_events_stop_transfers(const event_reporter *reporter, launch_events *events) {
  VECTOR_EACH (transfer, events->transfers) profiler_stop_event(&reporter->plugin, transfer->event);
  events->transfers.count = 0;
}

void launch_events_report_kernel(const event_reporter *reporter, const launch_events *events, uint64_t start_ns,
                                 uint64_t end_ns) {
  VECTOR_EACH (call, events->described.calls) {
    if (!call->event) continue;
    event_description channel = {
        .type = EVENT_KERNEL_CHANNEL, .parent = call->event, .kernel_channel.start_ns = start_ns};
    void *event = start(reporter, events, channel);
    profiler_record_state(&reporter->plugin, event, STATE_KERNEL_HAS_ENDED, end_ns);
    profiler_stop_event(&reporter->plugin, event);
  }
}
