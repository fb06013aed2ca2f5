/* The memory that a rank has registered. Any thread may use it. */
#ifndef WEFT_RUNTIME_MEMORY_REGISTRY_H
#define WEFT_RUNTIME_MEMORY_REGISTRY_H

#include <pthread.h>

#include "runtime/device/device_heap.h"
#include "runtime/memory/mapper.h"

typedef struct region {
  struct region *next;
  char *begin;
  size_t size;
  uint64_t serial;
  uint64_t identity; /* of its allocation, which the user may free at any time; 0 if that does not matter */
  uint64_t *shifts;  /* on the device, as in a work_item */
  graph_ref *graphs;
  bool reachable; /* by all ranks */
  bool owned, retired;
  shared_memory description; /* if owned */
} region;

typedef struct {
  device *device;
  uint32_t ranks;
  bool has_use;              /* all ranks are on one host */
  bool needs_no_registering; /* the ranks are a team on several GPUs, which asks after each buffer instead */
  mapper *mapper;            /* NULL where they are also in one process */
  pthread_mutex_t lock;
  region *regions;
  uint64_t last_serial;
  device_heap heap;
  VECTOR(void *) spare_shifts;
} registry;

void registry_open(registry *r, device *d, uint32_t ranks);
/* Accepts a zeroed one. */
void registry_close(registry *r);

status registry_allocate(registry *r, size_t size, void **memory);
status registry_add(registry *r, void *memory, size_t size);
/* Retiring waits for nobody. Sweeping has the peers unmap what is retired, and frees it. */
status registry_retire(registry *r, void *memory, bool owned);
void registry_sweep(registry *r);

/* Whether all ranks can reach the range. `*holder` is its region, or NULL where they need none. */
bool registry_reaches(registry *r, const char *begin, size_t size, const region **holder);

#endif
