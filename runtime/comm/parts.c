/* Opens and closes a communicator's parts. See private.h. */
#include <string.h>
#include <unistd.h>

#include "runtime/comm/private.h"
#include "support/clock.h"
#include "support/log.h"
#include "support/settings.h"

uint64_t comm_new_identity(void) {
  static atomic_uint made; /* it only counts, and publishes nothing */
  return scramble(hash_next(wall_clock_ns(), pair_key((uint32_t)getpid(), atomic_fetch_add(&made, 1))));
}

void comm_init(weft_comm *comm, const comm_ops *ops, selector *plans, const weft_comm_options *options, uint32_t rank,
               uint32_t ranks) {
  comm->ops = ops;
  comm->selector = plans;
  comm->info = (rank_info){.rank = rank,
                           .ranks = ranks,
                           .timeout_seconds = options->timeout_seconds,
                           .timeout_ns = options_timeout_ns(options),
                           .call_timeout_ns = options_lateness_limit_ns(options)};
}

/* A communicator that is split or shrunk passes its options on, long after the caller's pointers have gone. */
static status keep_options(weft_comm *comm, const weft_comm_options *options) {
  weft_comm_options *kept = &comm->options;
  *kept = *options;
  kept->backend = comm->device->backend->id;
  kept->devices = NULL;
  kept->plans = NULL;
  kept->plan_count = 0;

  kept->name = strdup(options->name ? options->name : "");
  kept->transport = strdup(options->transport);
  comm->info.name = kept->name;
  return kept->name && kept->transport ? OK : FAIL(ERROR_MEMORY, "out of memory for a communicator");
}

status comm_open_device(weft_comm *comm, const weft_comm_options *options, uint32_t fallback_device) {
  TRY(options_open_device(options, comm->info.rank, fallback_device, &comm->device));
  TRY(keep_options(comm, options));
  TRY(options_check_deadline_setting());
  TRY(options_block_limits(options, &comm->block_limits));

  health_options for_health = {.info = &comm->info,
                               .device = comm->device,
                               .programs = &comm->programs,
                               .ops = &comm->ops->health,
                               .context = comm};
  TRY(health_open(&comm->health, &for_health));
  registry_open(&comm->registry, comm->device, comm->info.ranks);

  uint64_t registers_for_graphs;
  TRY(setting_number(SETTING_GRAPH_REGISTER, 0, 1, &registers_for_graphs));
  comm->registry.registers_for_graphs = registers_for_graphs;
  return OK;
}

static status open_observer(weft_comm *comm) {
  observer_options options = {.info = &comm->info,
                              .peers = comm->peers,
                              .device = comm->device,
                              .report = comm->health.report,
                              .selector = comm->selector,
                              .programs = &comm->programs,
                              .description.size = sizeof options.description};
  TRY((status)weft_comm_describe(comm, &options.description));
  return observer_open(&comm->observer, &options);
}

status comm_open_parts(weft_comm *comm, const peer_table *peers, uint32_t blocks) {
  comm->peers = peers;
  comm->blocks = blocks;
  TRY(program_store_open(&comm->programs, comm->device, comm->options.suspendable));
  TRY(open_observer(comm));
  TRY(stall_monitor_start(&comm->stall_monitor, &comm->health));

  bool has_proxy = peer_table_uses_network(peers);
  bool on_gpu = comm->device->backend->is_asynchronous;
  arena_layout layout = options_arena_layout(&comm->options, comm->info.ranks, blocks, on_gpu, has_proxy);
  TRY(arena_map_open(&comm->arenas, &comm->info, comm->device, layout));
  bool may_multicast = comm->selector->multicast.is_wanted && comm_check_multicast(peers, comm->device) == OK;
  comm->arenas.prefers_virtual = may_multicast || (comm->options.suspendable && comm->device->has_virtual_memory);
  if (has_proxy) TRY(comm->device->backend->allocate_host(comm->device, sizeof *comm->fifo, (void **)&comm->fifo));
  return OK;
}

/* Ranks that share their buffers also share their programs, and whichever of them compiles one lists it. Elsewhere each
 * rank may compile for itself, so only rank 0 does. */
static status listing_stream(const weft_comm *comm, log_topic topic, FILE **stream) {
  TRY(log_stream(topic, stream));
  bool may_list = comm->info.rank == 0 || peer_table_all_can(comm->peers, PAIR_MAPS_ANY_BUFFER);
  if (!may_list) *stream = NULL;
  return OK;
}

static void open_windows(weft_comm *comm) {
  window_context context = {.info = &comm->info,
                            .peers = comm->peers,
                            .device = comm->device,
                            .health = &comm->health,
                            .arenas = &comm->arenas,
                            .registry = &comm->registry,
                            .blocks = comm->blocks};
  window_set_open(&comm->windows, &context);
}

status comm_open_enqueuer(weft_comm *comm) {
  comm->registry.proxy = comm->proxy;
  open_windows(comm);

  enqueue_context context = {.info = &comm->info,
                             .peers = comm->peers,
                             .device = comm->device,
                             .health = &comm->health,
                             .selector = comm->selector,
                             .programs = &comm->programs,
                             .observer = &comm->observer,
                             .arenas = &comm->arenas,
                             .registry = &comm->registry,
                             .proxy = comm->proxy,
                             .fifo = comm->fifo,
                             .shared_launch = comm->shared_launch,
                             .slot = comm->slot,
                             .target = peer_table_target(comm->peers, comm->blocks),
                             .slice_bytes = comm->options.slice_bytes};
  TRY(listing_stream(comm, LOG_COMPILER, &context.target.listing));
  TRY(listing_stream(comm, LOG_BYTECODE, &context.target.disassembly));
  return enqueuer_open(&comm->enqueuer, &context);
}

void comm_stop(weft_comm *comm) {
  stall_monitor_stop(&comm->stall_monitor);
  observer_stop(&comm->observer);
  proxy_destroy(comm->proxy);
  comm->proxy = NULL;
  comm->registry.proxy = NULL;
  relay_stop(comm->windows.relay);
}

void comm_close(weft_comm *comm) {
  device *owner = comm->device;
  if (!owner) return;

  /* Freeing the arena waits for the rank's kernels, so nothing after it is still in use. */
  enqueuer_close(&comm->enqueuer);
  arena_map_close(&comm->arenas);
  window_set_close(&comm->windows);
  owner->backend->release_host(owner, comm->fifo, sizeof *comm->fifo);
  observer_close(&comm->observer);
  program_store_close(&comm->programs);

  registry_close(&comm->registry);
  health_close(&comm->health);
  free((void *)comm->options.transport);
  free((void *)comm->options.name);
  owner->backend->close(owner);
}
