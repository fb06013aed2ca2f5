/* Sets up a rank that joins by a unique id. It meets the others, exchanges profiles with them, decides from those what
 * all must do alike, and opens and connects its parts. */
#include "runtime/comm/bootstrap_rank.h"

#include <string.h>

#include "runtime/bootstrap/meeting.h"
#include "runtime/device/backends/choose.h"
#include "runtime/plugins/tuner.h"
#include "support/clock.h"
#include "support/parse.h"
#include "support/process.h"
#include "support/settings.h"

static rank_profile own_profile(const bootstrap_rank *self, const weft_comm_options *options,
                                bool wants_network_packets) {
  const device *own = self->comm.device;
  const char *transport = self->network ? self->network->name : options->transport;
  /* A job that listens only on loopback has one host unless it poses as several, so it need not probe for a network.
   * A plugin that is named is always tried, so that a trial on one host shows whether it works. */
  bool may_have_hosts = !same_name(setting_value(SETTING_INTERFACE), "lo") || *setting_value(SETTING_HOST_ID) ||
                        *setting_value(SETTING_NET_PLUGIN);
  bool may_need_network = same_name(transport, "auto") && (may_have_hosts || !self->rules.allows_shared_memory);

  rank_profile profile = {.plans = plan_list_fingerprint(&self->selector.user),
                          .backend = own->backend->id,
                          .scratch_bytes = options->scratch_bytes,
                          .slice_bytes = options->slice_bytes,
                          .blocks = (uint64_t)options->blocks,
                          .overlap = self->comm.block_limits.overlap,
                          .strict = self->selector.strict,
                          .transport = hash_bytes(transport, strlen(transport)),
                          .protocol = self->selector.context.protocol,
                          .tuning = selector_tuning_fingerprint(&self->selector, own->kind),
                          .batch_invariant = self->selector.context.is_batch_invariant,
                          .accumulates_in_f32 = self->selector.accumulates_in_f32,
                          .synthesises = *setting_value(SETTING_SYNTHESIS_FOLDER) != 0,
                          .keeps_to_rails = self->selector.context.keeps_to_rails,
                          .forbids_forwarding = self->selector.context.forbids_forwarding,
                          .wants_multicast = self->selector.multicast.is_wanted,
                          .wants_network_packets = wants_network_packets,
                          .host = host_own_marks(),
                          .process = process_identity(),
                          .rules = self->rules,
                          .usable_transports = may_need_network ? transports_usable() : 0,
                          .has_tuner = tuner_is_present(),
                          .identity = comm_new_identity(),
                          .shrink_address = self->shrink_listener.address,
                          .ring_address = self->ring.listener.address,
                          .capacity = options_capacity(options, own)};
  memcpy(profile.gpu, own->pci_address, sizeof profile.gpu);
  return profile;
}

/* The parent's device, or the calling thread's current one, or else the one with the rank's own number. */
static status default_device(const weft_comm_options *options, const weft_comm *parent, uint32_t rank,
                             uint32_t *index) {
  const backend *kind;
  TRY(backend_choose(options->backend, &kind));
  int current = parent ? parent->device->index : kind->current_device();
  *index = current < 0 ? rank : (uint32_t)current;
  return OK;
}

/* All that a rank can do before it has heard from the others. It ends with the profile that it will send them. */
static status prepare(bootstrap_rank *self, const weft_comm_options *options, const weft_comm *parent,
                      rank_profile *own) {
  uint64_t wants_network_packets;
  TRY(selector_open(&self->selector, options, parent ? parent->selector : NULL));
  TRY(transport_find(options->transport, &self->network));
  TRY(path_rules_read(&self->rules));
  TRY(setting_number(SETTING_IB_PACKETS, 0, 1, &wants_network_packets));

  uint32_t device_index;
  TRY(default_device(options, parent, self->comm.info.rank, &device_index));
  TRY(comm_open_device(&self->comm, options, device_index));
  TRY(ring_open(&self->ring, bootstrap_rank_hello(self)));
  TRY(listener_open(&self->shrink_listener, self->tree.secret));

  *own = own_profile(self, options, wants_network_packets);
  return OK;
}

static status exchange_profiles(bootstrap_rank *self, const rank_profile *own, rank_profile *all) {
  health *own_health = &self->comm.health;
  uint64_t *failure_word = own->status == OK ? &own_health->report->abort : &self->spare_failure_word;
  TRY(heartbeat_start(&self->heartbeat, &self->tree, failure_word, &own_health->dumps_wanted,
                      self->comm.info.timeout_ns));
  return comm_allgather(&self->comm, own, all, sizeof *own);
}

/* A rank whose preparations fail still takes part, so that the others hear why at once. */
static status prepare_and_compare(bootstrap_rank *self, const weft_comm_options *options, const weft_comm *parent,
                                  rank_profile *all) {
  rank_profile own;
  status prepared = prepare(self, options, parent, &own);
  if (prepared == OK) {
    TRY(exchange_profiles(self, &own, all));
    return profiles_check(all, self->comm.info.ranks);
  }

  saved_error cause = error_save();
  rank_profile failed = {.status = prepared};
  memcpy(failed.message, cause.text, strnlen(cause.text, sizeof failed.message - 1));
  exchange_profiles(self, &failed, all);
  return FAIL(prepared, "%s", cause.text);
}

static status locate_ranks(bootstrap_rank *self, const rank_profile *all, peer_location *locations) {
  uint32_t ranks = self->comm.info.ranks;
  host_marks *marks;
  uint64_t *hosts;
  TRY(ARENA_NEW(&self->memory, marks, ranks));
  TRY(ARENA_NEW(&self->memory, hosts, ranks));
  for (uint32_t rank = 0; rank < ranks; rank++) marks[rank] = all[rank].host;
  TRY(host_identify(&self->memory, marks, ranks, hosts));

  for (uint32_t rank = 0; rank < ranks; rank++)
    locations[rank] =
        (peer_location){.host = hosts[rank], .process = all[rank].process, .gpu = all[rank].capacity.identity};
  return OK;
}

static status learn_listeners(bootstrap_rank *self, const rank_profile *all) {
  uint32_t ranks = self->comm.info.ranks;
  endpoint *ring_addresses;
  TRY(ARENA_NEW(&self->memory, self->shrink_addresses, ranks));
  TRY(ARENA_NEW(&self->memory, ring_addresses, ranks));
  for (uint32_t rank = 0; rank < ranks; rank++) {
    self->shrink_addresses[rank] = all[rank].shrink_address;
    ring_addresses[rank] = all[rank].ring_address;
  }

  self->ring.listeners = ring_addresses;
  heartbeat_use_ring(&self->heartbeat, &self->ring);
  return OK;
}

static status learn_peers(bootstrap_rank *self, const rank_profile *all) {
  uint32_t ranks = self->comm.info.ranks;
  self->profiles = all;
  self->comm.info.identity = all[0].identity;
  TRY(learn_listeners(self, all));

  /* If any rank names the usual scratch, all keep to it. */
  for (uint32_t rank = 0; rank < ranks; rank++)
    if (all[rank].scratch_bytes) self->comm.options.scratch_bytes = all[rank].scratch_bytes;

  peer_location *locations;
  peer_routing routing;
  TRY(ARENA_NEW(&self->memory, locations, ranks));
  TRY(locate_ranks(self, all, locations));
  TRY(bootstrap_rank_choose_paths(self, locations, &routing));
  return peer_table_open(&self->peers, locations, ranks, routing);
}

/* The CPU back end waits differently when its cores have more ranks to run than they can at once. */
static void share_cores(const bootstrap_rank *self, const rank_profile *all) {
  device *own_device = self->comm.device;
  if (!own_device->backend->share_cores) return;

  const rank_profile *own = &all[self->comm.info.rank];
  uint32_t competitors = 0;
  for (uint32_t rank = 0; rank < self->comm.info.ranks; rank++) {
    cpu_set_t common;
    CPU_AND(&common, &own->capacity.cores, &all[rank].capacity.cores);
    if (all[rank].host.machine == own->host.machine && CPU_COUNT(&common) > 0) competitors++;
  }
  own_device->backend->share_cores(own_device, competitors);
}

/* All ranks take as many blocks as the most crowded device allows. */
static status agree_on_blocks(const bootstrap_rank *self, const rank_profile *all, uint32_t *blocks) {
  const weft_comm *comm = &self->comm;
  *blocks = MAX_BLOCKS;
  for (uint32_t rank = 0; rank < comm->info.ranks; rank++)
    TRY(fit_blocks(comm->block_limits, &all[rank].capacity, self->peers.peers[rank].gpu_ranks, blocks));

  uint32_t launches_at_once = self->peers.peers[comm->info.rank].gpu_ranks_in_process;
  if (launches_at_once <= comm->device->concurrent_ranks) return OK;
  return FAIL(
      ERROR_LIMIT,
      "%u ranks of one process cannot run side by side on a GPU; raise CUDA_DEVICE_MAX_CONNECTIONS to twice that, "
      "or use weft_comm_create_local with the memory transport",
      launches_at_once);
}

/* Unless the user has named a network, ranks on several hosts get the best one that all of them can use. */
static status choose_network(bootstrap_rank *self, const rank_profile *all) {
  if (self->network || !peer_table_uses_network(&self->peers)) return OK;

  if (same_name(self->comm.options.transport, "memory")) {
    uint32_t remote = 0;
    while (!peer_table_needs_proxy(&self->peers, 0, remote)) remote++;
    return FAIL(ERROR_UNAVAILABLE, "the memory transport cannot reach rank %u, which is on another host than rank 0",
                remote);
  }

  uint64_t usable_on_all = UINT64_MAX, usable_on_any = 0;
  for (uint32_t rank = 0; rank < self->comm.info.ranks; rank++) {
    usable_on_all &= all[rank].usable_transports;
    usable_on_any |= all[rank].usable_transports;
  }
  return transport_choose(self->comm.info.rank, usable_on_all, usable_on_any, &self->network);
}

static status decide_from_profiles(bootstrap_rank *self, const rank_profile *all, uint32_t *blocks) {
  TRY(learn_peers(self, all));
  share_cores(self, all);
  TRY(agree_on_blocks(self, all, blocks));
  TRY(choose_network(self, all));

  self->peers.uses_sockets = self->network == &tcp_transport;
  self->peers.has_network_packets =
      self->network == &verbs_transport && all[self->comm.info.rank].wants_network_packets;
  return OK;
}

/* A fault in the profiles is as a rule found by every rank. So the ranks meet before any of them aborts, which would
 * keep a slower one from finding the cause. A rank that has found none hears of the abort at its next meeting. */
static status decide_and_meet(bootstrap_rank *self, const rank_profile *all, uint32_t *blocks) {
  status decided = decide_from_profiles(self, all, blocks);
  saved_error cause = error_save();

  bool has_decided = decided == OK;
  status met = comm_agree(&self->comm, &has_decided);
  return decided == OK ? met : FAIL(decided, "%s", cause.text);
}

/* A rank keeps its tuner plugin only if all have started the same. Where none has found one, they need not meet. */
static status start_tuner(weft_comm *comm, const rank_profile *all) {
  bool has_any = false;
  for (uint32_t rank = 0; rank < comm->info.ranks; rank++) has_any |= all[rank].has_tuner != 0;
  if (!has_any) return OK;

  selector *plans = comm->selector;
  if (all[comm->info.rank].has_tuner) TRY(selector_start_tuner(plans, comm->info.identity));

  differing_rank other;
  TRY(comm_compare_fingerprints(comm, advisor_fingerprint(plans->advisor), &other));
  if (!plans->advisor || other.rank == NONE) return OK;

  error_set("all ranks must choose alike, and rank %u has %s", other.rank,
            other.fingerprint ? "another" : "none that has started");
  advisor_pass_over(plans->advisor);
  plans->advisor = NULL;
  return OK;
}

/* The texts come from other processes, so they are not trusted to end. */
static status start_synthesis(weft_comm *comm, const rank_profile *all) {
  pci_address gpus[MAX_RANKS];
  for (uint32_t rank = 0; rank < comm->info.ranks; rank++)
    gpus[rank] = pci_address_parse(phrase_of("%.*s", (int)sizeof all->gpu, all[rank].gpu).text);

  comm_start_synthesis(comm, gpus);
  return comm_agree_on_synthesis(comm);
}

static status open_and_connect(bootstrap_rank *self, const rank_profile *all) {
  weft_comm *comm = &self->comm;
  uint32_t blocks = 0;
  TRY(decide_and_meet(self, all, &blocks));
  TRY(bootstrap_rank_agree_on_rates(self));
  TRY(selector_fit(&self->selector, &self->peers, blocks, comm->device->backend->is_asynchronous, comm->device->kind));
  TRY(start_tuner(comm, all));

  TRY(comm_open_parts(comm, &self->peers, blocks));
  TRY(start_synthesis(comm, all));
  TRY(bootstrap_rank_connect(self));
  TRY(bootstrap_rank_try_cross_memory(self));
  TRY(comm_open_multicast(&comm, 1));
  TRY(comm_open_enqueuer(comm));
  return bootstrap_rank_await_end_of_set_up(self);
}

/* In a split or a shrink, the server blames the first rank that gives up. That rank may only have been the first to
 * hear of a death, which the parent is then about to name. */
static status explain_broken_meeting(const join_request *request, status result) {
  enum { PAUSE_NS = 5000000 };
  if (result != ERROR_PEER || !request->parent) return result;

  const uint64_t deadline_ns = clock_ns() + FAILURE_DELAY_NS;
  while (clock_ns() < deadline_ns) {
    TRY(cancellation_check(request->check_parent));
    sleep_ns(PAUSE_NS);
  }
  return result;
}

/* An abort would hide the cause from the ranks that have yet to hear of it. */
static void raise_failed_set_up(bootstrap_rank *self, status failure) {
  uint32_t gone = failure == ERROR_PEER ? health_gone_rank(&self->comm.health, NULL) : NONE;
  if (gone != NONE)
    heartbeat_raise(&self->heartbeat, FAILURE_DIED, gone);
  else
    heartbeat_raise(&self->heartbeat, failure == ERROR_TIMEOUT ? FAILURE_TIMEOUT : FAILURE_ABORTED,
                    self->comm.info.rank);
}

static status set_up(bootstrap_rank *self, const rendezvous_address *where, const weft_comm_options *options,
                     const join_request *request) {
  const rank_info *info = &self->comm.info;
  rank_profile *all;
  status allocated = ARENA_NEW(&self->memory, all, info->ranks);
  if (allocated != OK) {
    rendezvous_give_up(where, info->rank);
    return allocated;
  }

  /* Preparing can be slow. The rank joins first, so that its death is noticed from as early as can be. */
  status joined = meeting_join(where, info, request->cancel_meeting, &self->tree);
  if (joined != OK) return explain_broken_meeting(request, joined);

  self->comm.cancel_setup = request->cancel_rest;
  TRY(prepare_and_compare(self, options, request->parent, all));

  /* From here on a rank can fail alone, and must tell the others. */
  status result = open_and_connect(self, all);
  if (result != OK) raise_failed_set_up(self, result);
  self->comm.cancel_setup = (cancellation){0};
  return result;
}

static status read_request(const join_request *request, weft_comm_options *options, rendezvous_address *where) {
  const weft_unique_id *id = request->id;
  const weft_comm_options *given = request->options;
  REQUIRE(id);
  TRY(comm_read_options(given, request->ranks, options));
  if (request->parent && !(given && given->backend)) options->backend = request->parent->options.backend;
  options_read_green_context(options, request->parent ? request->parent->options.multiprocessors : 0);

  if (request->rank < 0 || request->rank >= request->ranks)
    return FAIL(ERROR_ARGUMENT, "rank %d is not among %d ranks", request->rank, request->ranks);

  memcpy(where, id, sizeof *where);
  return rendezvous_is_address(where) ? OK : FAIL(ERROR_ARGUMENT, "the unique id was not made by weft_get_unique_id");
}

status bootstrap_rank_create(const join_request *request, weft_comm **result) {
  REQUIRE(result);
  *result = NULL;
  weft_comm_options options;
  rendezvous_address where;
  TRY(read_request(request, &options, &where));

  bootstrap_rank *self = calloc(1, sizeof *self);
  if (!self) {
    rendezvous_give_up(&where, (uint32_t)request->rank);
    return FAIL(ERROR_MEMORY, "out of memory for a communicator");
  }
  comm_init(&self->comm, &bootstrap_ops, &self->selector, &options, (uint32_t)request->rank, (uint32_t)request->ranks);

  status ready = set_up(self, &where, &options, request);
  if (ready != OK) {
    bootstrap_ops.destroy(&self->comm);
    return ready;
  }

  bootstrap_rank_watch_exit(self);
  *result = &self->comm;
  return OK;
}
