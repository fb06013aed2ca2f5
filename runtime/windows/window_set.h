/* A rank's windows, and its relay if any rank needs one. All ranks make their windows in the same order, so a number
 * names the same window on each. The thread that makes the rank's calls uses the set, but any may remove a window. */
#ifndef WEFT_RUNTIME_WINDOWS_WINDOW_SET_H
#define WEFT_RUNTIME_WINDOWS_WINDOW_SET_H

#include "runtime/memory/arena_map.h"
#include "runtime/memory/registry.h"
#include "runtime/topology/peer_table.h"
#include "runtime/windows/relay.h"

/* The parts of a communicator that windows use. They outlive the set. */
typedef struct {
  const rank_info *info;
  const peer_table *peers;
  device *device;
  health *health;
  const arena_map *arenas;
  registry *registry;
  uint32_t blocks;
} window_context;

typedef struct {
  window_context context;
  uint32_t made;                       /* How many windows all ranks have made. */
  relay *relay;                        /* NULL until a window needs one. */
  uint64_t relayed_signals[MAX_RANKS]; /* By sender. Only the relay's thread uses them. */

  pthread_mutex_t lock; /* It guards the list, and is held while the relay copies into a window. */
  weft_window *windows;
} window_set;

/* One rank's part of a window, as this rank sees it. */
typedef struct {
  uint64_t size;
  uint64_t address; /* 0 unless this rank reaches it. */
} window_part;

struct weft_window {
  weft_window *next;
  window_set *set;
  uint32_t number;
  char *memory;
  size_t size;
  region *region;      /* NULL if it is empty. */
  window_part parts[]; /* By rank. The communicator fills them in. */
};

void window_set_open(window_set *set, const window_context *context);
/* Frees the windows and the relay, but leaves the regions to the registry. It accepts a zeroed set. */
void window_set_close(window_set *set);

/* Adds the next window, and registers it. `addresses` gets, by rank, where that rank reaches it, or 0. */
status window_set_add(window_set *set, void *memory, size_t size, weft_window **result, uint64_t *addresses);
/* It does not read the window, which may be NULL or freed. */
bool window_set_has(window_set *set, const weft_window *window);
/* Frees a window, and waits for no peer. The peers unmap it at the registry's next sweep. */
void window_set_remove(weft_window *window);

/* As relay_create, for a relay that delivers into these windows. */
status window_set_create_relay(window_set *set, relay_network network, relay **result, endpoint *own_address);

/* launching.c. It is weft_run_one_sided. */
status window_set_run(window_set *set, const weft_one_sided_call *calls, size_t count, void *stream);

#endif
