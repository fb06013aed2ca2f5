#include "runtime/memory/registry.h"

#include <stdlib.h>
#include <unistd.h>

#include "runtime/base/report.h"
#include "runtime/proxy/proxy.h"
#include "support/log.h"

enum { SHIFT_PAGE_BYTES = 256 << 10 };

static status create_region(void *memory, size_t size, region **result) {
  if (size == 0 || size > INT64_MAX) return FAIL(ERROR_ARGUMENT, "a buffer cannot have %zu bytes", size);

  region *created = malloc(sizeof *created);
  if (!created) return FAIL(ERROR_MEMORY, "out of memory for a registration");
  *created = (region){.begin = memory, .size = size};

  if (graph_ref_create(&created->graphs) != OK) {
    free(created);
    return ERROR_MEMORY;
  }

  *result = created;
  return OK;
}

static void free_region(const registry *registry, region *region) {
  if (region->source && registry->proxy) proxy_withdraw_source(registry->proxy, region->source);
  if (region->is_owned) {
    const backend *backend = registry->device->backend;
    backend->stop_sharing(&region->description);
    backend->unmap_shared(registry->device, region->begin, region->size);
  }

  graph_ref_drop(region->graphs);
  free(region->parts);
  free(region);
}

static bool regions_overlap(const region *first, const region *second) {
  return first->begin < second->begin + second->size && second->begin < first->begin + first->size;
}

static bool region_holds(const region *region, const char *begin, size_t size) {
  /* For a range that starts before the region, the offset wraps around and fails the test. */
  uintptr_t offset = (uintptr_t)begin - (uintptr_t)region->begin;
  return size <= region->size && offset <= region->size - size;
}

/* Whether the user has freed one of the region's parts, among those that a range touches. */
static bool is_stale(const registry *registry, const region *region, const char *begin, size_t size) {
  for (size_t i = 0; i < region->part_count; i++) {
    const region_part *part = &region->parts[i];
    if (part->end <= begin || begin + size <= part->begin) continue;
    if (registry->device->backend->allocation_id(registry->device, part->begin) != part->identity) return true;
  }
  return false;
}

void registry_open(registry *registry, device *device, uint32_t ranks) {
  *registry = (struct registry){.device = device,
                                .ranks = ranks,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .shift_heap = {.device = device, .page_bytes = SHIFT_PAGE_BYTES}};
}

void registry_close(registry *registry) {
  mapper_destroy(registry->mapper);

  while (registry->regions) {
    region *newest = registry->regions;
    registry->regions = newest->next;
    free_region(registry, newest);
  }
  device_heap_free(&registry->shift_heap);
}

size_t registry_table_bytes(registry *registry) {
  pthread_mutex_lock(&registry->lock);
  size_t bytes = device_heap_bytes(&registry->shift_heap);
  pthread_mutex_unlock(&registry->lock);
  return bytes;
}

status registry_offer_all_memory(registry *registry, uint32_t own_rank) {
  uint64_t *shifts;
  TRY(device_heap_take(&registry->shift_heap, registry->ranks * sizeof *shifts, (void **)&shifts));
  for (uint32_t rank = 0; rank < registry->ranks; rank++) shifts[rank] = rank == own_rank ? 0 : FOREIGN_ADDRESS;
  registry->all_memory.shifts = shifts;
  return OK;
}

/* Retiring and sweeping. */

status registry_retire(registry *registry, void *memory, bool is_owned) {
  pthread_mutex_lock(&registry->lock);
  region *found = registry->regions;
  while (found) {
    bool is_users = !found->is_for_graphs && !found->is_window;
    if (is_users && found->begin == memory && found->is_owned == is_owned && !found->is_retired) break;
    found = found->next;
  }
  if (found) found->is_retired = true;
  pthread_mutex_unlock(&registry->lock);

  if (found) return OK;
  return FAIL(ERROR_ARGUMENT, "%p was not given %s on this communicator, or has been given back", memory,
              is_owned ? "by weft_mem_alloc" : "to weft_register");
}

void registry_retire_window(registry *registry, region *window) {
  pthread_mutex_lock(&registry->lock);
  window->is_retired = true;
  pthread_mutex_unlock(&registry->lock);
}

static bool is_unused(const region *region) { return region->is_retired && !graph_ref_is_held(region->graphs); }

/* Unlinks and returns one region that the user and all graphs have let go of, or returns NULL. */
static region *take_unused_region(registry *registry) {
  pthread_mutex_lock(&registry->lock);
  region **place = &registry->regions;
  while (*place && !is_unused(*place)) place = &(*place)->next;

  region *taken = *place;
  if (taken) {
    *place = taken->next;

    /* If there is no memory to note the table as spare, it merely stays unused until the registry closes. */
    if (taken->shifts) (void)VECTOR_PUSH(&registry->shift_heap.memory, registry->spare_shifts, taken->shifts);
  }
  pthread_mutex_unlock(&registry->lock);
  return taken;
}

/* A call that fails does not wait for its peers, so they may still be using the rank's buffers. On a GPU, unmapping
 * waits for their kernels. On the CPU it would not, so there they keep their mappings until they end the communicator.
 */
static bool peers_may_unmap(const registry *registry) {
  if (registry->device->backend->is_asynchronous) return true;
  return report_failure_kind(registry->report) == FAILURE_NONE && !report_abort_word(registry->report);
}

/* Regions are taken one at a time, so that the lock is not held during the wait for peers. */
void registry_sweep(registry *registry) {
  for (;;) {
    region *unused = take_unused_region(registry);
    if (!unused) return;

    if (unused->shifts && peers_may_unmap(registry)) mapper_withdraw(registry->mapper, unused->serial);
    free_region(registry, unused);
  }
}

/* Adding. */

static size_t shift_table_bytes(const registry *registry) { return registry->ranks * sizeof(uint64_t); }

static status assign_serial_and_shifts(registry *registry, region *region) {
  status result = OK;
  pthread_mutex_lock(&registry->lock);
  registry->last_serial++;
  region->serial = registry->last_serial;

  if (registry->spare_shifts.count > 0) {
    registry->spare_shifts.count--;
    region->shifts = registry->spare_shifts.at[registry->spare_shifts.count];
  } else {
    result = device_heap_take(&registry->shift_heap, shift_table_bytes(registry), (void **)&region->shifts);
  }
  pthread_mutex_unlock(&registry->lock);
  return result;
}

static status find_parts(device *device, region *region) {
  const backend *backend = device->backend;
  for (size_t offset = 0, bytes; offset < region->size; offset += bytes) {
    const char *begin = region->begin + offset;
    const uint64_t identity = backend->allocation_id(device, begin);
    bytes = backend->allocation_rest ? backend->allocation_rest(device, begin) : region->size;
    if (!identity || !bytes) return FAIL(ERROR_UNAVAILABLE, "its allocation has no identity");

    region_part *parts = realloc(region->parts, (region->part_count + 1) * sizeof *parts);
    if (!parts) return FAIL(ERROR_MEMORY, "out of memory for a registration");
    parts[region->part_count] = (region_part){.begin = begin, .end = begin + bytes, .identity = identity};
    region->parts = parts;
    region->part_count++;
  }
  return OK;
}

/* Another process can map only whole allocations, so it is given those around the region. */
static status share_with_other_processes(registry *registry, region *region) {
  device *device = registry->device;
  allocation whole;
  TRY(device->backend->export_allocation(device, region->begin, region->size, &whole));
  size_t offset = (size_t)(region->begin - whole.base);
  if (region->size > whole.size - offset) return FAIL(ERROR_UNAVAILABLE, "it is not within one allocation");
  if (!region->is_owned) TRY(find_parts(device, region));

  uint64_t shifts[MAX_RANKS];
  TRY(assign_serial_and_shifts(registry, region));
  TRY(mapper_share(registry->mapper, region->serial, &whole, shifts));
  return device->backend->copy_blocking(device, region->shifts, shifts, shift_table_bytes(registry));
}

/* Ranks of one process need no mapping, but one GPU cannot reach every kind of memory on another. */
static status check_open_to_peers(const registry *registry, const char *address, size_t size) {
  const backend *backend = registry->device->backend;
  if (backend->is_open_to_peers && !backend->is_open_to_peers(registry->device, address, size))
    return FAIL(ERROR_UNAVAILABLE, "it comes neither from cudaMalloc nor from cuMemCreate");
  return OK;
}

static status share_with_peers(registry *registry, region *region) {
  device *device = registry->device;
  if (device->backend->open_to_peers) TRY(device->backend->open_to_peers(device, region->begin, region->size));
  if (registry->mapper) return share_with_other_processes(registry, region);
  return check_open_to_peers(registry, region->begin, region->size);
}

/* Returns whether all ranks of the host can reach the region. Failure is only logged, since calls can still stage its
 * data. */
static bool make_reachable(registry *registry, region *region) {
  if (!registry->peers_can_reach_memory && !registry->checks_each_buffer) return false;

  status result = share_with_peers(registry, region);
  if (result != OK)
    log_line(LOG_TRANSPORT, "%zu registered bytes at %p will be staged: %s", region->size, (void *)region->begin,
             error_message());
  return result == OK;
}

static int export_pages(device *device, const region *region) {
  if (!device->backend->export_dmabuf) return -1;

  const size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
  const size_t offset = (uintptr_t)region->begin % page_bytes;
  return device->backend->export_dmabuf(device, region->begin - offset, round_up(offset + region->size, page_bytes));
}

/* Only the kinds of GPU memory that peers can reach stay where a NIC has pinned them. */
static status share_with_proxy(registry *registry, region *region) {
  TRY(check_open_to_peers(registry, region->begin, region->size));

  const bool may_be_replaced = !region->is_owned && find_parts(registry->device, region) != OK;
  weft_transport_source memory = {.size = sizeof memory,
                                  .address = region->begin,
                                  .bytes = region->size,
                                  .dmabuf = export_pages(registry->device, region),
                                  .may_be_replaced = may_be_replaced};
  status result = proxy_add_source(registry->proxy, &memory, &region->source);
  socket_close(&memory.dmabuf);
  return result;
}

static void log_network_staging_once(registry *registry) {
  pthread_mutex_lock(&registry->lock);
  const bool has_logged = registry->has_logged_network_staging;
  registry->has_logged_network_staging = true;
  pthread_mutex_unlock(&registry->lock);

  if (!has_logged)
    log_line(LOG_TRANSPORT, "a rank will stage its registered buffers for other hosts: %s", error_message());
}

/* Here too, failure is only logged. A graph's whole allocation is not worth pinning for a NIC. */
static void make_source(registry *registry, region *region) {
  if (!registry->proxy || region->is_for_graphs || region->size < MIN_SOURCE_BYTES) return;

  if (proxy_check_sources(registry->proxy) != OK)
    log_network_staging_once(registry);
  else if (share_with_proxy(registry, region) != OK)
    log_line(LOG_TRANSPORT, "%zu registered bytes at %p will be staged: %s", region->size, (void *)region->begin,
             error_message());
}

static void insert_region(registry *registry, region *added) {
  added->is_reachable = make_reachable(registry, added);
  make_source(registry, added);

  /* The new region may have the address of one whose memory the user has freed without deregistering it. */
  pthread_mutex_lock(&registry->lock);
  for (region *older = registry->regions; older; older = older->next)
    if (!older->is_window && regions_overlap(older, added) && is_stale(registry, older, added->begin, added->size))
      older->is_retired = true;

  added->next = registry->regions;
  registry->regions = added;
  pthread_mutex_unlock(&registry->lock);

  registry_sweep(registry);
}

status registry_allocate(registry *registry, size_t size, void **memory) {
  /* The sweep may free the very memory that this allocation needs. */
  registry_sweep(registry);

  region *added;
  TRY(create_region(NULL, size, &added));
  status result = registry->device->backend->allocate_shared(registry->device, size, memory, &added->description);
  if (result != OK) {
    free_region(registry, added);
    return result;
  }

  added->begin = *memory;
  added->is_owned = true;
  insert_region(registry, added);
  return OK;
}

status registry_add(registry *registry, void *memory, size_t size) {
  region *added;
  TRY(create_region(memory, size, &added));
  insert_region(registry, added);
  return OK;
}

status registry_add_window(registry *registry, void *memory, size_t size, region **result, uint64_t *addresses) {
  region *added;
  TRY(create_region(memory, size, &added));
  added->is_window = true;
  insert_region(registry, added);
  *result = added;
  if (!added->is_reachable) return OK;

  device *device = registry->device;
  uint64_t shifts[MAX_RANKS] = {0};
  if (added->shifts) TRY(device->backend->copy_blocking(device, shifts, added->shifts, shift_table_bytes(registry)));
  for (uint32_t rank = 0; rank < registry->ranks; rank++) addresses[rank] = (uintptr_t)memory + shifts[rank];
  return OK;
}

/* Looking up. */

/* Staleness is tested last, since it takes a call into the driver. */
static bool is_usable_for(const registry *registry, const region *region, const char *begin, size_t size) {
  return region_holds(region, begin, size) && !region->is_retired && !is_stale(registry, region, begin, size);
}

/* A graph's region is found even if it is not reachable, so that peers are not asked again. */
static const region *find_region(registry *registry, bool for_graphs, const char *begin, size_t size) {
  pthread_mutex_lock(&registry->lock);
  const region *found = registry->regions;
  for (; found; found = found->next) {
    bool is_of_kind = for_graphs ? found->is_for_graphs : !found->is_for_graphs && found->is_reachable;
    if (is_of_kind && is_usable_for(registry, found, begin, size)) break;
  }
  pthread_mutex_unlock(&registry->lock);
  return found;
}

bool registry_reaches(registry *registry, const char *begin, size_t size, const region **holder) {
  *holder = NULL;
  if (registry->checks_each_buffer) return check_open_to_peers(registry, begin, size) == OK;

  /* Where nobody has mapped the memory it cannot be stale, but virtual memory that is mapped anew loses its access. */
  const region *found = find_region(registry, false, begin, size);
  if (found && (registry->mapper || check_open_to_peers(registry, begin, size) == OK)) *holder = found;
  return *holder != NULL;
}

const region *registry_find_source(registry *registry, const char *begin, size_t size) {
  pthread_mutex_lock(&registry->lock);
  const region *found = registry->regions;
  while (found && !(found->source && is_usable_for(registry, found, begin, size))) found = found->next;
  pthread_mutex_unlock(&registry->lock);
  return found;
}

/* Regions for graphs. */

/* An allocator may empty virtual memory and fill it again while a graph lives, and peers would keep the old memory. */
static status add_graph_region(registry *registry, const char *address, size_t size) {
  allocation whole;
  region *added;
  TRY(registry->device->backend->export_allocation(registry->device, address, size, &whole));
  if (whole.may_be_remapped) return FAIL(ERROR_UNAVAILABLE, "they are virtual memory that has not been registered");
  TRY(create_region(whole.base, whole.size, &added));

  added->is_for_graphs = true;
  registry->has_graph_regions = true;
  insert_region(registry, added);
  return OK;
}

bool registry_reaches_in_graph(registry *registry, void *stream, const char *begin, size_t size,
                               const region **holder) {
  device *device = registry->device;
  if (!registry->registers_for_graphs || !registry->mapper || !device->backend->is_capturing(device, stream))
    return false;

  const region *found = find_region(registry, true, begin, size);
  if (!found && add_graph_region(registry, begin, size) == OK) {
    found = find_region(registry, true, begin, size);
  } else if (!found && !registry->has_logged_graph_staging) {
    registry->has_logged_graph_staging = true;
    log_line(LOG_TRANSPORT, "the buffers of a captured call will be staged: %s", error_message());
  }

  *holder = found && found->is_reachable ? found : NULL;
  return *holder != NULL;
}

/* Returns whether some region of graphs is no longer held. If `retires`, it retires those. */
static bool find_released_graph_regions(registry *registry, bool retires) {
  bool has_found = false;
  registry->has_graph_regions = false;

  pthread_mutex_lock(&registry->lock);
  for (region *each = registry->regions; each; each = each->next) {
    if (!each->is_for_graphs) continue;
    registry->has_graph_regions = true;
    if (graph_ref_is_held(each->graphs)) continue;
    has_found = true;
    each->is_retired |= retires;
  }
  pthread_mutex_unlock(&registry->lock);
  return has_found;
}

void registry_release_graph_regions(registry *registry, void *stream) {
  if (!registry->has_graph_regions || !find_released_graph_regions(registry, false)) return;
  if (registry->device->backend->is_capturing(registry->device, stream)) return;

  find_released_graph_regions(registry, true);
  registry_sweep(registry);
}
