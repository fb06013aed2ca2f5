#include "runtime/select/synthesised.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "compiler-tools/export/export.h"
#include "compiler-tools/synthesise/synthesise.h"
#include "support/log.h"

/* Smaller calls are bound by latency, where the built-in plans are as good. Each range of sizes ends at a multiple of
 * its start, and the last has no end. */
enum { FIRST_RANGE_BYTES = 256 << 10, RANGE_FACTOR = 16, SIZE_RANGES = 3 };

struct synthesised_plans {
  arena memory;
  const char *folder;
  topology topology;
  runtime_setup setup;
  uint64_t fingerprint;

  pthread_mutex_t lock; /* guards the rest, and the topology's routes */
  plan_list plans;
  map found; /* by collective, root and range: the plan's index plus one, or 0 for none */
};

static uint64_t fingerprint_of(const synthesis_target *target) {
  const runtime_setup *setup = &target->setup;
  const char *version = weft_version();
  const uint64_t parts[] = {hash_bytes(version, strlen(version)),
                            hash_bytes(target->topology.at, target->topology.size),
                            pair_key(target->ranks, target->host_ranks),
                            pair_key(setup->blocks, setup->protocol),
                            (uint64_t)setup->model.scratch_room,
                            (uint64_t)setup->model.start, /* which tells the back ends apart */
                            setup->slice_bytes};

  uint64_t hash = 0;
  for (size_t i = 0; i < COUNT_OF(parts); i++) hash = hash_next(hash, parts[i]);
  return scramble(hash) | 1;
}

static status fill_in(synthesised_plans *self, const synthesis_target *target) {
  *self = (synthesised_plans){
      .setup = target->setup, .fingerprint = fingerprint_of(target), .lock = PTHREAD_MUTEX_INITIALIZER};
  self->folder = arena_print(&self->memory, "%s", target->folder);
  if (!self->folder) return ERROR_MEMORY;

  TRY(topology_parse("this machine", target->topology, &self->topology));
  if (target->host_ranks < target->ranks && self->topology.host_ranks != target->host_ranks)
    return FAIL(ERROR_UNAVAILABLE, "a host has %u ranks, but its description has %u", target->host_ranks,
                self->topology.host_ranks);
  return topology_build(&self->topology, target->ranks);
}

status synthesised_open(const synthesis_target *target, synthesised_plans **result) {
  synthesised_plans *self = malloc(sizeof *self);
  if (!self) return FAIL(ERROR_MEMORY, "out of memory for a communicator");

  status filled = fill_in(self, target);
  if (filled != OK) synthesised_close(self);
  *result = filled == OK ? self : NULL;
  return filled;
}

void synthesised_close(synthesised_plans *self) {
  if (!self) return;
  plan_list_free(&self->plans);
  topology_free(&self->topology);
  arena_free(&self->memory);
  free(self);
}

uint64_t synthesised_fingerprint(const synthesised_plans *self) { return self ? self->fingerprint : 0; }

/* The size in the middle of the request's range, or 0 if it is too small. */
static uint64_t typical_size(const selection_request *request) {
  enum { MIDDLE_OF_RANGE = 4 };
  if (request->size < FIRST_RANGE_BYTES) return 0;

  uint64_t start = FIRST_RANGE_BYTES;
  for (uint32_t range = 1; range < SIZE_RANGES && request->size >= start * RANGE_FACTOR; range++) start *= RANGE_FACTOR;
  return start * MIDDLE_OF_RANGE;
}

/* The text stays empty where a built-in plan is the fastest. The caller frees it. */
static status synthesise_text(synthesised_plans *self, const selection_request *request, char **text, size_t *size) {
  const synthesis_goal goal = {
      .collective = request->collective, .root = request->root, .topology = &self->topology, .setup = &self->setup};
  const export_options as_moves = {.as_moves = true, .where = NONE, .peer = NONE};
  synthesiser maker;
  synthesis choice;

  status result = synthesiser_open(&maker, goal);
  if (result == OK) result = synthesiser_choose(&maker, (double)typical_size(request), &choice);
  if (result == OK && choice.chosen.plan != choice.built_in.plan)
    result = export_plan(plan_as_timed(&choice.chosen), as_moves, text, size);
  synthesiser_close(&maker);
  return result;
}

/* Its messages are the same in both placements, as a built-in plan's are. */
static status add_plan(synthesised_plans *self, const char *path, bytes text) {
  weft_plan *loaded;
  TRY((status)weft_plan_load_memory(text.at, text.size, path, &loaded));
  plan *source = &loaded->checked.plan;
  source->mixes_placements = source->serves[IN_PLACE] && source->serves[OUT_OF_PLACE];

  status added = plan_list_add(&self->plans, loaded, path);
  weft_plan_free(loaded);
  return added;
}

static status add_from_cache(synthesised_plans *self, const char *path, const selection_request *request) {
  arena work = {0};
  bytes text;
  status result = file_read(&work, path, limit_of(LIMIT_FILE_BYTES), &text);
  if (result == OK && text.size) result = add_plan(self, path, text);
  arena_free(&work);
  if (result != OK || !text.size) return result;

  const listed_plan *added = &self->plans.plans.at[self->plans.plans.count - 1];
  if (plan_misfit_for(added->plan, request, self->topology.ranks) == MISFIT_NONE) return OK;
  weft_plan_free(added->plan);
  self->plans.plans.count--;
  return FAIL(ERROR_PLAN, "it is for other calls");
}

/* A cache that fails changes no rank's plan, since that is then made again. */
static status load_or_synthesise(synthesised_plans *self, const char *path, const selection_request *request) {
  const log_topic warnings = log_warning_topic(LOG_SELECTION);
  if (access(path, F_OK) == 0) {
    if (add_from_cache(self, path, request) == OK) return OK;
    log_line(warnings, "%s is made again: %s", path, error_message());
  }

  char *text = NULL;
  size_t size = 0;
  log_line(LOG_SELECTION, "synthesising %s", path);
  status result = synthesise_text(self, request, &text, &size);
  if (result == OK && file_write(path, &(bytes){text ? text : "", size}, 1) != OK)
    log_line(warnings, "a synthesised plan is not kept: %s", error_message());
  if (result == OK && size) result = add_plan(self, path, (bytes){text, size});
  free(text);
  return result;
}

/* The caller holds the lock. */
static status find_or_add(synthesised_plans *self, const selection_request *request, listed_plan *found) {
  uint32_t *number;
  TRY(map_slot(&self->memory, &self->found, pair_key(request->collective, request->root), typical_size(request),
               &number));

  if (*number == NONE) {
    const uint32_t count_before = self->plans.plans.count;
    const char *path =
        arena_print(&self->memory, "%s/%016" PRIx64 ".%s.%u.%" PRIu64 ".json", self->folder, self->fingerprint,
                    collectives[request->collective].name, request->root, typical_size(request));
    *number = 0;
    TRY(path ? load_or_synthesise(self, path, request) : ERROR_MEMORY);
    if (self->plans.plans.count > count_before) *number = self->plans.plans.count;
  }

  if (*number) *found = self->plans.plans.at[*number - 1];
  return OK;
}

listed_plan synthesised_find(synthesised_plans *self, const selection_request *request) {
  listed_plan found = {0};
  if (!self || !typical_size(request) || !can_synthesise(request->collective)) return found;

  pthread_mutex_lock(&self->lock);
  status result = find_or_add(self, request, &found);
  pthread_mutex_unlock(&self->lock);

  if (result != OK)
    log_line(log_warning_topic(LOG_SELECTION), "a built-in %s runs, since synthesis has failed: %s",
             collectives[request->collective].name, error_message());
  return found;
}
