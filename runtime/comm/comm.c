#include "runtime/comm/comm.h"

#include <stdlib.h>
#include <string.h>

#include "support/log.h"
#include "support/parse.h"
#include "support/settings.h"

enum { MIN_SCRATCH_BYTES = 64 << 10, HALF_ALIGNMENT = 4096, PACKET_SHARE = 4 };
enum { MAX_STRIPES = 8, MIN_CHANNEL_HALF = 1024, GOOD_CHANNEL_HALF = 128 << 10, MAX_CHANNEL_HALF = 1 << 20 };

static status number_or_setting(setting_id id, uint64_t least, uint64_t most, uint64_t *value) {
  if (!*value) return setting_number(id, least, most, value);
  return parse_number(phrase_of("the option for %s", settings[id].name).text, phrase_of("%lld", (long long)*value).text,
                      least, most, value);
}

status comm_read_options(const weft_comm_options *given, int ranks, weft_comm_options *options) {
  if (ranks < 1) return FAIL(ERROR_ARGUMENT, "a communicator needs at least one rank, not %d", ranks);
  if (ranks > MAX_RANKS) return FAIL(ERROR_LIMIT, "%d ranks pass the limit of %d", ranks, MAX_RANKS);
  TRY(struct_read("weft_comm_options", given, options, sizeof *options));
  options->size = sizeof *options;
  uint64_t blocks = (uint64_t)(int64_t)options->blocks;
  TRY(number_or_setting(SETTING_BLOCKS, 0, INT32_MAX, &blocks));
  options->blocks = (int)min_u64(blocks, MAX_BLOCKS);
  TRY(number_or_setting(SETTING_SCRATCH_BYTES, MIN_SCRATCH_BYTES, UINT64_C(1) << 36, &options->scratch_bytes));
  TRY(number_or_setting(SETTING_SLICE_BYTES, 0, INT64_MAX, &options->slice_bytes));
  if (!options->transport) options->transport = setting_value(SETTING_TRANSPORT);
  uint32_t index;
  TRY(parse_choice("the protocol", options->protocol ? options->protocol : setting_value(SETTING_PROTOCOL),
                   protocol_names, PROTOCOLS + 1, &index));
  options->protocol = protocol_names[index];
  double *timeout = &options->timeout_seconds;
  if (*timeout == 0) return parse_seconds(settings[SETTING_TIMEOUT].name, setting_value(SETTING_TIMEOUT), timeout);
  return parse_seconds("timeout_seconds", phrase_of("%.17g", *timeout).text, timeout);
}

status comm_start(weft_comm *comm, const weft_comm_options *options, uint32_t rank, uint32_t ranks, uint32_t fallback) {
  const backend *b;
  int count;
  TRY(backend_choose(options->backend, &b));
  TRY(b->count_devices(&count));
  int index = options->devices && b->is_asynchronous ? options->devices[rank] : (int)(fallback % (uint32_t)count);
  if (index < 0 || index >= count)
    return FAIL(ERROR_ARGUMENT, "rank %u asks for GPU %d, but there are %d", rank, index, count);
  comm->options = *options;
  comm->options.backend = b->id;
  comm->options.devices = NULL;
  comm->options.plans = NULL;
  comm->options.plan_count = 0;
  comm->options.name = strdup(options->name ? options->name : "");
  if (!(comm->options.transport = strdup(options->transport)) || !comm->options.name)
    return FAIL(ERROR_MEMORY, "out of memory for a communicator");
  static const char *const deadlines[] = {"fail", "report"};
  uint32_t waits_on;
  TRY(parse_choice(setting_name(SETTING_DEADLINE), setting_value(SETTING_DEADLINE), deadlines, COUNT_OF(deadlines),
                   &waits_on));
  TRY(setting_number(SETTING_OVERLAP, 1, MAX_BLOCKS, &comm->overlap));
  uint64_t half = options->scratch_bytes / 2 / HALF_ALIGNMENT * HALF_ALIGNMENT;
  comm->launch = (launch){.half_bytes = half,
                          .packet_bytes = half / PACKET_SHARE,
                          .timeout_ns = waits_on ? UINT64_MAX : comm_timeout_ns(comm),
                          .rank = rank,
                          .ranks = ranks};
  TRY(b->open(index, (uint32_t)options->blocks, &comm->device));
  registry_open(&comm->registry, comm->device, ranks);
  return b->allocate_host(comm->device, sizeof(host_report), (void **)&comm->launch.report);
}

status comm_fit_blocks(const weft_comm *comm, const device_capacity *capacity, uint32_t device_ranks,
                       uint32_t *blocks) {
  if (device_ranks > capacity->resident_blocks)
    return FAIL(ERROR_LIMIT, "a GPU holds at most %u ranks, not %u", capacity->resident_blocks, device_ranks);
  uint32_t overlap = comm->options.blocks ? 1 : (uint32_t)comm->overlap;
  *blocks = min_u32(*blocks, max_u32(1, capacity->resident_blocks / max_u32(device_ranks, 1) / overlap));
  if (comm->options.blocks) *blocks = min_u32(*blocks, (uint32_t)comm->options.blocks);
  if (!comm->options.blocks && device_ranks == 1) *blocks = min_u32(*blocks, capacity->preferred_blocks);
  return OK;
}

/* The channels get as much memory as one half does. */
static void fit_channels(launch *l, uint32_t halves) {
  uint64_t room = l->half_bytes / l->ranks / halves;
  l->pair_stripes = (uint32_t)max_u64(1, min_u64(min_u32(l->max_blocks, MAX_STRIPES), room / GOOD_CHANNEL_HALF));
  l->channel_half = (uint32_t)min_u64(room / l->pair_stripes / MIN_CHANNEL_HALF * MIN_CHANNEL_HALF, MAX_CHANNEL_HALF);
  l->channel_half = max_u32(l->channel_half, MIN_CHANNEL_HALF);
  l->channel_bytes = LINE_BYTES + halves * l->channel_half;
}

status comm_fit(weft_comm *comm, compile_target target, uint32_t sharers) {
  device *d = comm->device;
  launch *l = &comm->launch;
  comm->target = target;
  l->max_blocks = target.blocks;
  fit_channels(l, target.hosts ? 4 : 2);
  selector_fit(comm->selector, l->ranks, &target, d, sharers);
  bool lists;
  TRY(log_is_on(LOG_COMPILER, &lists));
  comm->target.listing = lists && (l->rank == 0 || !target.private_buffers) ? stderr : NULL;
  TRY(ARENA_NEW(&comm->batch.memory, comm->batch.shapes, REMEMBERED_SHAPES));
  uint64_t *cache;
  TRY(ARENA_NEW(&comm->batch.memory, cache, divide_up(kernel_cache_bytes(), sizeof *cache)));
  comm->batch.kernels = (kernel_cache *)cache;
  TRY(ARENA_INDICES(&comm->batch.memory, comm->batch.last_transfers, (size_t)2 * l->ranks));
  TRY(d->backend->allocate(d, l->ranks * sizeof *l->arenas, (void **)&l->arenas));
  if (target.hosts) TRY(d->backend->allocate_host(d, sizeof *l->fifo, (void **)&l->fifo));
  TRY(program_store_open(&comm->code, d));
  return observer_open(comm);
}

/* Whole pages of any size, as dmabuf wants. */
size_t comm_arena_bytes(const weft_comm *comm) {
  const launch *l = &comm->launch;
  return round_up(CONTROL_BYTES + 2 * l->half_bytes + (uint64_t)l->ranks * l->pair_stripes * l->channel_bytes, 1 << 16);
}

status comm_prepare_arena(weft_comm *comm) {
  const launch *l = &comm->launch;
  size_t size = offsetof(control_block, peers) + l->ranks * sizeof(peer_state);
  control_block *control = calloc(1, sizeof *control);
  if (!control) return FAIL(ERROR_MEMORY, "out of memory for a communicator");
  for (uint32_t block = 0; block < MAX_BLOCKS; block++) control->next_pass[block] = FIRST_PASS;
  for (uint32_t rank = 0; rank < l->ranks; rank++) control->peers[rank].progress.opened = FIRST_PASS - 1;
  status result = comm->device->backend->copy_aside(comm->device, l->arena, control, size);
  free(control);
  return result;
}

status comm_set_arenas(weft_comm *comm, char *const *arenas) {
  TRY(ARENA_NEW(&comm->batch.memory, comm->arenas, comm->launch.ranks));
  memcpy(comm->arenas, arenas, comm->launch.ranks * sizeof *arenas);
  return comm->device->backend->copy_aside(comm->device, (void *)comm->launch.arenas, arenas,
                                           comm->launch.ranks * sizeof *arenas);
}

void comm_release(weft_comm *comm) {
  device *d = comm->device;
  free((void *)comm->options.transport);
  free((void *)comm->options.name);
  if (!d) return;
  observer_release(comm);
  d->backend->release(d, (void *)comm->launch.arenas, comm->launch.ranks * sizeof *comm->launch.arenas);
  d->backend->release_host(d, comm->launch.report, sizeof *comm->launch.report);
  d->backend->release_host(d, comm->launch.fifo, sizeof *comm->launch.fifo);
  registry_close(&comm->registry);
  batch_forget_shapes(&comm->batch);
  arena_free(&comm->batch.memory);
  program_store_close(&comm->code);
  d->backend->close(d);
}

void weft_comm_destroy(weft_comm *comm) {
  if (comm) comm->membership->destroy(comm);
}

void weft_comm_abort(weft_comm *comm) {
  if (comm) comm->membership->raise(comm, FAILURE_ABORTED, comm->launch.rank);
}

static status describe(const weft_comm *comm, weft_comm_info *info) {
  REQUIRE(comm);
  weft_comm_info facts = {.rank = (int)comm->launch.rank,
                          .ranks = (int)comm->launch.ranks,
                          .backend = comm->device->backend->id,
                          .device = comm->device->index,
                          .blocks = (int)comm->target.blocks,
                          .device_name = comm->device->name};
  return struct_write("weft_comm_info", info, &facts, sizeof facts);
}

weft_status weft_comm_describe(const weft_comm *comm, weft_comm_info *info) { return to_public(describe(comm, info)); }

uint32_t comm_rank(const weft_comm *comm) { return comm->launch.rank; }
uint32_t comm_ranks(const weft_comm *comm) { return comm->launch.ranks; }
device *comm_device(const weft_comm *comm) { return comm->device; }
registry *comm_registry(weft_comm *comm) { return &comm->registry; }
selector *comm_selector(const weft_comm *comm) { return comm->selector; }
bool comm_shares_launch(const weft_comm *comm) { return comm->shared_launch != NULL; }
status comm_allgather(weft_comm *comm, const void *own, void *all, size_t size) {
  return comm->membership->allgather(comm, own, all, size);
}
