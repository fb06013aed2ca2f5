/* The buffers that a rank has registered or allocated for its calls. Peers can read and write such a buffer in place,
 * or the proxy can send from it, where any other has to be staged through the arena. A buffer that cannot be shared
 * still works, by staging.
 *
 * The registry owns its regions, the memory that it has allocated, and its mapper. A region goes through three steps:
 * it is added; it is retired when the user gives it back; and it is freed by a sweep once no captured graph uses it.
 * Between open and close, any thread may call these functions. */
#ifndef WEFT_RUNTIME_MEMORY_REGISTRY_H
#define WEFT_RUNTIME_MEMORY_REGISTRY_H

#include <pthread.h>

#include "interpreter/abi/control.h"
#include "runtime/base/graph_ref.h"
#include "runtime/device/device_heap.h"
#include "runtime/memory/mapper.h"

/* What a region has of one allocation. */
typedef struct {
  const char *begin, *end;
  uint64_t identity; /* The allocation's, by the back end. */
} region_part;

/* One registered buffer. */
typedef struct region {
  struct region *next;
  char *begin;
  size_t size;
  uint64_t serial; /* The number by which the mappers of peers know it. */

  /* The user may free an allocation without telling weft, and another may then get its address. These are the ones
   * that peers have mapped, or that a NIC may have pinned. There are none if there is no such risk. */
  region_part *parts;
  size_t part_count;

  /* A table on the device, of what each rank adds to an address in the region. It is NULL unless peers were asked to
   * map the region. */
  uint64_t *shifts;
  struct send_source *source; /* It is NULL unless the proxy can send from the region. */

  graph_ref *graphs; /* Each graph that has captured a call on the region holds this. */
  bool is_reachable; /* All ranks of the host can read and write it. */
  bool is_retired;
  bool is_window;            /* Only registry_retire_window retires it. */
  bool is_for_graphs;        /* It is a whole allocation that captured calls use, and only those may. */
  bool is_owned;             /* It comes from registry_allocate, */
  shared_memory description; /* which then has this from the back end. */
} region;

typedef struct registry {
  device *device;
  uint32_t ranks;

  /* The communicator sets these during set-up. */
  bool peers_can_reach_memory; /* The ranks of a host can reach each other's device memory at all. */
  bool checks_each_buffer;     /* They are GPUs of one process, so each buffer is checked when a call uses it. */
  mapper *mapper;              /* It is NULL unless some rank of the host is in another process. */
  const host_report *report;   /* It is not NULL if there is a mapper. */
  struct proxy *proxy;         /* It is NULL unless the rank has one, and again once that has ended. */
  bool registers_for_graphs;   /* By the setting. */
  region all_memory;           /* It has only its `shifts`, and those only after registry_offer_all_memory. */

  /* Only the thread that makes the calls uses these. */
  bool has_graph_regions;
  bool has_logged_graph_staging;

  pthread_mutex_t lock; /* It guards all that follows, and each listed region's `next` and `is_retired`. */
  region *regions;      /* The newest is first. */
  uint64_t last_serial;
  bool has_logged_network_staging;
  device_heap shift_heap;
  VECTOR(void *) spare_shifts; /* The tables of freed regions. They are reused, since the heap frees only as a whole. */
} registry;

/* Starts an empty registry. */
void registry_open(registry *registry, device *device, uint32_t ranks);
/* Frees all regions and destroys the mapper. It accepts a zeroed registry. */
void registry_close(registry *registry);

/* The device memory that it has taken for its own tables. */
size_t registry_table_bytes(registry *registry);

/* For the set-up of CPU ranks that can copy from and to all memory of each other's processes. */
status registry_offer_all_memory(registry *registry, uint32_t own_rank);

/* Allocates memory that peers can map, and registers it. */
status registry_allocate(registry *registry, size_t size, void **memory);
/* Registers the user's own memory. */
status registry_add(registry *registry, void *memory, size_t size);
/* The same for a window. `addresses` gets, by rank of the host, where that rank reaches the memory. It stays as it is
 * if they do not, or if they reach any memory without registering. */
status registry_add_window(registry *registry, void *memory, size_t size, region **result, uint64_t *addresses);
void registry_retire_window(registry *registry, region *window);
/* Ends the use of a region by later calls, and waits for no peer. `is_owned` says whether registry_allocate made it. */
status registry_retire(registry *registry, void *memory, bool is_owned);
/* Frees the retired regions that no graph uses, after asking the peers to unmap them. */
void registry_sweep(registry *registry);

/* Whether all ranks of the host can reach a range in place. `*holder` becomes the region that holds the range, or NULL
 * if there is none or none is needed. */
bool registry_reaches(registry *registry, const char *begin, size_t size, const region **holder);
/* The region from which the proxy can send a range, or NULL. */
const region *registry_find_source(registry *registry, const char *begin, size_t size);

/* As registry_reaches, for a call on a stream, which fails unless the stream is capturing. It registers the allocation
 * around the range if need be. That region is retired once no graph holds it, so the capturing graph must come to hold
 * it before the next registry_release_graph_regions. Only the thread that makes the calls may use these two. */
bool registry_reaches_in_graph(registry *registry, void *stream, const char *begin, size_t size, const region **holder);
/* Frees the regions of graphs that are gone. Peers may be capturing while the stream is, so then it does nothing. */
void registry_release_graph_regions(registry *registry, void *stream);

#endif
