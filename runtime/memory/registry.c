#include "runtime/memory/registry.h"

#include "support/log.h"

enum { SHIFT_PAGE_BYTES = 256 << 10 };

void registry_open(registry *r, device *d, uint32_t ranks) {
  *r = (registry){.device = d,
                  .ranks = ranks,
                  .lock = PTHREAD_MUTEX_INITIALIZER,
                  .heap = {.device = d, .page_bytes = SHIFT_PAGE_BYTES}};
}

static void free_region(registry *r, region *gone) {
  if (gone->owned) {
    r->device->backend->stop_sharing(&gone->description);
    r->device->backend->unmap_shared(r->device, gone->begin, gone->size);
  }
  graph_ref_drop(gone->graphs);
  free(gone);
}

void registry_close(registry *r) {
  mapper_destroy(r->mapper);
  for (region *each = r->regions, *next; each; each = next) {
    next = each->next;
    free_region(r, each);
  }
  device_heap_free(&r->heap);
}

static bool is_stale(const registry *r, const region *each) {
  return each->identity && r->device->backend->identify(r->device, each->begin) != each->identity;
}

/* Takes out a region that the user and all graphs have let go. */
static region *take_unused(registry *r) {
  pthread_mutex_lock(&r->lock);
  region **link = &r->regions;
  while (*link && (!(*link)->retired || graph_ref_is_held((*link)->graphs))) link = &(*link)->next;
  region *taken = *link;
  if (taken) *link = taken->next;
  if (taken && taken->shifts) (void)VECTOR_PUSH(&r->heap.memory, r->spare_shifts, taken->shifts);
  pthread_mutex_unlock(&r->lock);
  return taken;
}

void registry_sweep(registry *r) {
  for (region *gone; (gone = take_unused(r)); free_region(r, gone))
    if (gone->shifts) mapper_withdraw(r->mapper, gone->serial);
}

static status reserve_shifts(registry *r, region *added) {
  pthread_mutex_lock(&r->lock);
  added->serial = ++r->last_serial;
  if (r->spare_shifts.count) added->shifts = r->spare_shifts.at[--r->spare_shifts.count];
  status result = added->shifts ? OK : device_heap_take(&r->heap, r->ranks * sizeof(uint64_t), (void **)&added->shifts);
  pthread_mutex_unlock(&r->lock);
  return result;
}

static status share(registry *r, region *added) {
  const backend *b = r->device->backend;
  uint64_t shifts[MAX_RANKS];
  allocation whole;
  TRY(b->describe(r->device, added->begin, &whole));
  if (added->size > whole.size - (size_t)(added->begin - whole.base))
    return FAIL(ERROR_UNAVAILABLE, "it is not within one allocation");
  added->identity = added->owned ? 0 : b->identify(r->device, added->begin);
  if (!added->owned && !added->identity) return FAIL(ERROR_UNAVAILABLE, "its allocation has no identity");
  TRY(reserve_shifts(r, added));
  TRY(mapper_share(r->mapper, added->serial, &whole, shifts));
  return b->copy_aside(r->device, added->shifts, shifts, r->ranks * sizeof *shifts);
}

static bool overlap(const region *a, const region *b) {
  return a->begin < b->begin + b->size && b->begin < a->begin + a->size;
}

static status check_reach(const registry *r, const char *begin) {
  bool (*is_open)(const void *) = r->device->backend->is_open_to_peers;
  return !is_open || is_open(begin) ? OK : FAIL(ERROR_UNAVAILABLE, "it does not come from cudaMalloc");
}

/* Memory that cannot be shared still works, so that is no error. */
static void enter(registry *r, region *added) {
  added->reachable = r->has_use && (r->mapper ? share(r, added) : check_reach(r, added->begin)) == OK;
  if (r->has_use && !added->reachable)
    log_line(LOG_TRANSPORT, "%zu registered bytes at %p will be staged: %s", added->size, (void *)added->begin,
             error_message());
  pthread_mutex_lock(&r->lock);
  for (region *each = r->regions; each; each = each->next) each->retired |= overlap(each, added) && is_stale(r, each);
  added->next = r->regions;
  r->regions = added;
  pthread_mutex_unlock(&r->lock);
  registry_sweep(r);
}

static status new_region(void *memory, size_t size, region **result) {
  if (!size || size > INT64_MAX) return FAIL(ERROR_ARGUMENT, "a buffer cannot have %zu bytes", size);
  if (!(*result = malloc(sizeof **result))) return FAIL(ERROR_MEMORY, "out of memory for a registration");
  **result = (region){.begin = memory, .size = size};
  if (graph_ref_create(&(*result)->graphs) == OK) return OK;
  free(*result);
  return ERROR_MEMORY;
}

status registry_allocate(registry *r, size_t size, void **memory) {
  region *added;
  registry_sweep(r);
  TRY(new_region(NULL, size, &added));
  status result = r->device->backend->allocate_shared(r->device, size, memory, &added->description);
  if (result != OK) return free_region(r, added), result;
  added->begin = *memory;
  added->owned = true;
  enter(r, added);
  return OK;
}

status registry_add(registry *r, void *memory, size_t size) {
  region *added;
  TRY(new_region(memory, size, &added));
  enter(r, added);
  return OK;
}

status registry_retire(registry *r, void *memory, bool owned) {
  pthread_mutex_lock(&r->lock);
  region *found = r->regions;
  while (found && (found->begin != memory || found->owned != owned || found->retired)) found = found->next;
  if (found) found->retired = true;
  pthread_mutex_unlock(&r->lock);
  if (found) return OK;
  return FAIL(ERROR_ARGUMENT, "%p was not given %s on this communicator, or has been given back", memory,
              owned ? "by weft_mem_alloc" : "to weft_register");
}

static bool holds(const region *each, const char *begin, size_t size) {
  return size <= each->size && (uintptr_t)begin - (uintptr_t)each->begin <= each->size - size;
}

bool registry_reaches(registry *r, const char *begin, size_t size, const region **holder) {
  *holder = NULL;
  if (r->needs_no_registering) return check_reach(r, begin) == OK;
  pthread_mutex_lock(&r->lock);
  const region *found = r->regions;
  while (found && (!holds(found, begin, size) || !found->reachable || found->retired || is_stale(r, found)))
    found = found->next;
  pthread_mutex_unlock(&r->lock);
  *holder = found;
  return found != NULL;
}
