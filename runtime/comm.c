#include "runtime/comm.h"

#include <stdlib.h>

#include "support/parse.h"
#include "support/settings.h"

enum { LEAST_SCRATCH_BYTES = 64 << 10, HALF_ALIGNMENT = 4096, PACKET_SHARE = 4 };

typedef struct team {
  atomic_uint users;
  uint32_t ranks;
  weft_comm comms[];
} team;

static status number_or_setting(setting_id id, uint64_t least, uint64_t most, uint64_t *value) {
  if (!*value) return parse_number(settings[id].name, setting_value(id), least, most, value);
  return parse_number(phrase_of("the option for %s", settings[id].name).text, phrase_of("%lld", (long long)*value).text,
                      least, most, value);
}

static status complete_options(weft_comm_options *options) {
  uint64_t blocks = (uint64_t)(int64_t)options->blocks;
  TRY(number_or_setting(SETTING_BLOCKS, 0, INT32_MAX, &blocks));
  options->blocks = (int)min_u64(blocks, MOST_BLOCKS);
  TRY(number_or_setting(SETTING_SCRATCH_BYTES, LEAST_SCRATCH_BYTES, UINT64_C(1) << 36, &options->scratch_bytes));
  TRY(number_or_setting(SETTING_SLICE_BYTES, 0, INT64_MAX, &options->slice_bytes));
  double *timeout = &options->timeout_seconds;
  if (*timeout == 0) return parse_seconds(settings[SETTING_TIMEOUT].name, setting_value(SETTING_TIMEOUT), timeout);
  return parse_seconds("timeout_seconds", phrase_of("%.17g", *timeout).text, timeout);
}

static status open_devices(team *t, const weft_comm_options *options) {
  const backend *b;
  int count;
  TRY(backend_choose(options->backend, &b));
  TRY(b->count_devices(&count));
  for (uint32_t rank = 0; rank < t->ranks; rank++) {
    int index = options->devices && b->is_asynchronous ? options->devices[rank] : (int)rank % count;
    if (index < 0 || index >= count)
      return FAIL(ERROR_ARGUMENT, "rank %u asks for GPU %d, but there are %d", rank, index, count);
    TRY(b->open(index, (uint32_t)options->blocks, t->ranks, &t->comms[rank].device));
  }
  for (weft_comm *comm = t->comms; comm < t->comms + t->ranks; comm++) {
    for (const weft_comm *peer = t->comms; peer < t->comms + t->ranks; peer++) {
      comm->device_ranks += peer->device == comm->device;
      TRY(b->connect(comm->device, peer->device));
    }
  }
  return OK;
}

/* All ranks get one budget, with which the blocks of all ranks on a device are resident together. */
static status choose_blocks(const team *t, uint32_t asked, uint32_t *blocks) {
  *blocks = asked ? asked : MOST_BLOCKS;
  for (const weft_comm *comm = t->comms; comm < t->comms + t->ranks; comm++) {
    const device *d = comm->device;
    if (comm->device_ranks > d->resident_blocks)
      return FAIL(ERROR_LIMIT, "%s holds at most %u ranks, not %u", d->name, d->resident_blocks, comm->device_ranks);
    *blocks = min_u32(*blocks, d->resident_blocks / comm->device_ranks);
    if (!asked && comm->device_ranks == 1) *blocks = min_u32(*blocks, d->preferred_blocks);
  }
  return OK;
}

static status join_crowd(team *t, weft_comm *comm) {
  if (comm->device_ranks <= comm->device->concurrent_ranks) return OK;
  const weft_comm *first = t->comms;
  while (first->device != comm->device) first++;
  comm->crowd = first->crowd;
  if (!comm->crowd) TRY(crowd_create(comm->device, comm->device_ranks, &comm->crowd));
  comm->seat = crowd_seat(comm->crowd, comm->launch.rank);
  return OK;
}

static size_t arena_bytes(const launch *l) { return CONTROL_BYTES + 2 * l->half_bytes; }

static status allocate_rank(weft_comm *comm) {
  device *d = comm->device;
  launch *l = &comm->launch;
  control_block *control = calloc(1, sizeof *control);
  if (!control) return FAIL(ERROR_MEMORY, "out of memory for a communicator");
  for (uint32_t block = 0; block < MOST_BLOCKS; block++) control->next_pass[block] = FIRST_PASS;
  for (uint32_t rank = 0; rank < l->ranks; rank++) control->peers[rank].opened = FIRST_PASS - 1;
  status result = d->backend->allocate(d, arena_bytes(l), (void **)&l->arena);
  if (result == OK) result = d->backend->copy_aside(d, l->arena, control, sizeof *control);
  free(control);
  TRY(result);
  TRY(d->backend->allocate(d, l->ranks * sizeof *l->arenas, (void **)&l->arenas));
  TRY(d->backend->allocate_report(d, &l->report));
  return code_store_open(&comm->code, d, l->rank, comm->blocks);
}

static status set_up(team *t, const weft_comm_options *options) {
  uint32_t blocks;
  char *arenas[MOST_RANKS];
  TRY(open_devices(t, options));
  TRY(choose_blocks(t, (uint32_t)options->blocks, &blocks));
  uint64_t half = options->scratch_bytes / 2 / HALF_ALIGNMENT * HALF_ALIGNMENT;
  for (uint32_t rank = 0; rank < t->ranks; rank++) {
    weft_comm *comm = &t->comms[rank];
    comm->team = t;
    comm->blocks = blocks;
    comm->slice_limit = options->slice_bytes;
    comm->launch = (launch){.half_bytes = half,
                            .packet_bytes = half / PACKET_SHARE,
                            .timeout_ns = (uint64_t)(options->timeout_seconds * 1e9),
                            .rank = rank,
                            .ranks = t->ranks};
    TRY(allocate_rank(comm));
    TRY(join_crowd(t, comm));
    arenas[rank] = comm->launch.arena;
  }
  for (weft_comm *comm = t->comms; comm < t->comms + t->ranks; comm++)
    TRY(comm->device->backend->copy_aside(comm->device, (void *)comm->launch.arenas, arenas,
                                          t->ranks * sizeof *arenas));
  return OK;
}

static void free_team(team *t) {
  for (weft_comm *comm = t->comms; comm < t->comms + t->ranks && comm->device; comm++) {
    device *d = comm->device;
    launch *l = &comm->launch;
    d->backend->release(d, l->arena, arena_bytes(l));
    d->backend->release(d, (void *)l->arenas, l->ranks * sizeof *l->arenas);
    d->backend->release_report(d, l->report);
    code_store_close(&comm->code);
    if (comm->seat == 0) crowd_destroy(comm->crowd);
    d->backend->close(d);
  }
  free(t);
}

static status create_local(int ranks, const weft_comm_options *given, weft_comm **comms) {
  weft_comm_options options;
  REQUIRE(comms);
  if (ranks < 1) return FAIL(ERROR_ARGUMENT, "a communicator needs at least one rank, not %d", ranks);
  if (ranks > MOST_RANKS) return FAIL(ERROR_LIMIT, "%d ranks pass the limit of %d", ranks, MOST_RANKS);
  TRY(struct_read("weft_comm_options", given, &options, sizeof options));
  TRY(complete_options(&options));
  team *t = calloc(1, sizeof *t + (size_t)ranks * sizeof(weft_comm));
  if (!t) return FAIL(ERROR_MEMORY, "out of memory for %d communicators", ranks);
  t->users = t->ranks = (uint32_t)ranks;
  status result = set_up(t, &options);
  for (int rank = 0; rank < ranks; rank++) comms[rank] = result == OK ? &t->comms[rank] : NULL;
  if (result != OK) free_team(t);
  return result;
}

weft_status weft_comm_create_local(int ranks, const weft_comm_options *options, weft_comm **comms) {
  return to_public(create_local(ranks, options, comms));
}

void weft_comm_destroy(weft_comm *comm) {
  if (comm && atomic_fetch_sub(&comm->team->users, 1) == 1) free_team(comm->team);
}

void weft_comm_abort(weft_comm *comm) {
  for (uint32_t rank = 0; comm && rank < comm->team->ranks; rank++)
    __atomic_store_n(&comm->team->comms[rank].launch.report->abort, 1, __ATOMIC_RELAXED);
}

static status describe(const weft_comm *comm, weft_comm_info *info) {
  REQUIRE(comm);
  weft_comm_info facts = {.rank = (int)comm->launch.rank,
                          .ranks = (int)comm->launch.ranks,
                          .backend = comm->device->backend->id,
                          .device = comm->device->index,
                          .blocks = (int)comm->blocks,
                          .device_name = comm->device->name};
  return struct_write("weft_comm_info", info, &facts, sizeof facts);
}

weft_status weft_comm_describe(const weft_comm *comm, weft_comm_info *info) { return to_public(describe(comm, info)); }
