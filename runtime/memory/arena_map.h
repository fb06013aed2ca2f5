/* A rank's arena, and its view of the other ranks' arenas.
 *
 * The arena is the memory through which ranks talk: a control block, two halves for collectives, the channels of
 * sends and receives with their pool, and the counts of signals (see docs/protocol.md). It has the same layout on every
 * rank. The addresses change only at set-up.
 */
#ifndef WEFT_RUNTIME_MEMORY_ARENA_MAP_H
#define WEFT_RUNTIME_MEMORY_ARENA_MAP_H

#include "runtime/base/rank_info.h"
#include "runtime/device/device.h"
#include "support/arena.h"

typedef struct {
  uint64_t half_bytes;
  uint64_t packet_bytes;  /* at the start of each half, for flags and packets; the rest is scratch */
  uint32_t pair_stripes;  /* channels for each ordered pair of ranks */
  uint32_t channel_half;  /* bytes of one half of a channel */
  uint32_t channel_bytes; /* of a whole channel */
  channel_pool pool;      /* after the channels */
  uint64_t signals_start; /* after that */
  size_t total_bytes;
} arena_layout;

static inline uint64_t arena_scratch_room(const arena_layout *layout) {
  return layout->half_bytes - layout->packet_bytes;
}

/* `blocks` is the most that a launch has. With proxies, a channel also has a ring on the sender's side. */
arena_layout arena_layout_for(uint64_t scratch_bytes, uint32_t ranks, uint32_t blocks, bool has_proxies);

typedef struct {
  arena memory;
  const rank_info *info;
  device *device;
  arena_layout layout;

  char *own;            /* NULL until it is allocated */
  char *network;        /* what the transport reaches: `own`, or else a twin of it in pinned host memory */
  char **all;           /* by rank, as this rank sees them; for a rank on another host, `own` again */
  char **all_on_device; /* a copy of `all` for kernels */

  const backend *shared_kind; /* the back end whose memory holds the arenas, if other processes can map them */
  shared_memory description;  /* by which they map this one */

  bool prefers_virtual; /* the communicator sets it before allocating, if a GPU's arena is to be suspendable or
                           multicast */
  bool is_virtual;      /* then it is */
  bool may_be_pinned;   /* by a transport, so its pages must stay; the communicator sets this too */
  char *saved;          /* of a virtual arena that is suspended: all but its halves, in host memory */

  multicast_member *multicast; /* NULL unless the halves of all arenas have multicast addresses */
} arena_map;

/* Close the map whatever the status. */
status arena_map_open(arena_map *map, const rank_info *info, device *owner, arena_layout layout);
/* Accepts a zeroed map. On a GPU it waits for running kernels. */
void arena_map_close(arena_map *map);

/* Allocates an arena that only ranks of this process will use. They exchange `own` by arena_map_set. */
status arena_map_allocate(arena_map *map);
/* Allocates an arena that other processes can map. For a GPU, `kind` may be the CPU's back end, which puts the arena
 * into pinned host memory. */
status arena_map_allocate_shared(arena_map *map, const backend *kind);
/* Gives an arena on the GPU a network arena in host memory, for a transport that cannot reach the GPU's. */
status arena_map_stage_network(arena_map *map);
static inline uint64_t arena_map_network_shift(const arena_map *map) {
  return (uintptr_t)map->network - (uintptr_t)map->own;
}
/* Undoes the allocations and all mappings, so that set-up can try another kind of memory. */
void arena_map_clear(arena_map *map);

static inline bool arena_map_is_on_gpu(const arena_map *map) { return map->shared_kind->is_asynchronous; }
static inline bool arena_map_uses_gpu_direct(const arena_map *map) {
  return arena_map_is_on_gpu(map) && map->network == map->own;
}
/* Whether a GPU's shared arena is in host memory. */
static inline bool arena_map_is_staged(const arena_map *map) { return map->shared_kind != map->device->backend; }

static inline void arena_map_set(arena_map *map, uint32_t rank, char *address) { map->all[rank] = address; }
/* Maps the shared arena of a rank on this host. */
status arena_map_attach(arena_map *map, uint32_t rank, const shared_memory *description);
/* Copies `all` to the device, once it is complete. */
status arena_map_publish(arena_map *map);
/* Once all peers have mapped this rank's arena, no other process may. */
void arena_map_stop_sharing(arena_map *map);

/* Multicast. Rank 0 fills in the team as it joins, and then the others join. Once all have, all bind. If any fails, all
 * leave, which clearing the map also does. */
status arena_map_join_multicast(arena_map *map, multicast_team *team);
status arena_map_bind_multicast(arena_map *map);
void arena_map_leave_multicast(arena_map *map);

/* Suspending. All ranks take each of these steps before any takes the next, and no call may be running. Between calls
 * the halves hold nothing, but the control block has the counts, and a channel may hold a send that is not received. */

/* Keeps what must last. */
status arena_map_save(arena_map *map);
/* Frees the rank's own memory, and lets go of its peers'. */
void arena_map_empty(arena_map *map);
/* Gets new memory for the rank's arena, and puts back what was saved. */
status arena_map_refill_own(arena_map *map);
status arena_map_refill_peers(arena_map *map);
void arena_map_forget_saved(arena_map *map);

/* The device memory that the map has in all, and that of it which arena_map_empty frees. */
size_t arena_map_device_bytes(const arena_map *map);
size_t arena_map_suspendable_bytes(const arena_map *map);

#endif
