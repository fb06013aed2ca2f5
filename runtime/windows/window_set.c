#include "runtime/windows/window_set.h"

#include <stdlib.h>
#include <string.h>

void window_set_open(window_set *set, const window_context *context) {
  set->context = *context;
  pthread_mutex_init(&set->lock, NULL);
}

void window_set_close(window_set *set) {
  relay_destroy(set->relay);
  while (set->windows) {
    weft_window *newest = set->windows;
    set->windows = newest->next;
    free(newest);
  }
}

static status register_window(const window_context *context, weft_window *window, uint64_t *addresses) {
  const uint32_t ranks = context->info->ranks;
  const bool is_reached_anyway = peer_table_all_can(context->peers, PAIR_MAPS_ANY_BUFFER);
  for (uint32_t rank = 0; rank < ranks; rank++)
    addresses[rank] = is_reached_anyway || rank == context->info->rank ? (uintptr_t)window->memory : 0;

  return window->size ? registry_add_window(context->registry, window->memory, window->size, &window->region, addresses)
                      : OK;
}

status window_set_add(window_set *set, void *memory, size_t size, weft_window **result, uint64_t *addresses) {
  if (size && !memory) return FAIL(ERROR_ARGUMENT, "the memory of a window of %zu bytes is NULL", size);
  weft_window *window = calloc(1, sizeof *window + set->context.info->ranks * sizeof(window_part));
  if (!window) return FAIL(ERROR_MEMORY, "out of memory for a window");
  *window = (weft_window){.set = set, .number = set->made, .memory = memory, .size = size};

  pthread_mutex_lock(&set->lock);
  window->next = set->windows;
  set->windows = window;
  pthread_mutex_unlock(&set->lock);

  status registered = register_window(&set->context, window, addresses);
  if (registered != OK) window_set_remove(window);
  *result = registered == OK ? window : NULL;
  return registered;
}

bool window_set_has(window_set *set, const weft_window *window) {
  pthread_mutex_lock(&set->lock);
  const weft_window *found = set->windows;
  while (found && found != window) found = found->next;
  pthread_mutex_unlock(&set->lock);
  return found != NULL;
}

void window_set_remove(weft_window *window) {
  window_set *set = window->set;
  pthread_mutex_lock(&set->lock);
  weft_window **link = &set->windows;
  while (*link != window) link = &(*link)->next;
  *link = window->next;
  pthread_mutex_unlock(&set->lock);

  if (window->region) registry_retire_window(set->context.registry, window->region);
  free(window);
}

/* ---- Delivering, in the relay's thread. */

/* The caller holds the lock. */
static status copy_into_window(window_set *set, uint32_t sender, const piece_header *piece, const char *data) {
  const weft_window *window = set->windows;
  while (window && window->number != piece->window) window = window->next;

  const uint32_t rank = set->context.info->rank;
  if (!window)
    return FAIL(ERROR_ARGUMENT, "rank %u has put data into a window that rank %u has destroyed", sender, rank);
  if (piece->bytes > window->size || piece->offset > window->size - piece->bytes)
    return FAIL(ERROR_PEER, "rank %u has put data outside a window of rank %u", sender, rank);

  device *owner = set->context.device;
  return owner->backend->copy_blocking(owner, window->memory + piece->offset, data, piece->bytes);
}

/* The store pairs with the acquire in has_signals. On a GPU, the copy of the data has ended before this one begins. */
static status count_signal(window_set *set, uint32_t sender) {
  const arena_map *arenas = set->context.arenas;
  uint64_t *count = &signals_with(arenas->own + arenas->layout.signals_start, sender)->relayed;
  const uint64_t total = ++set->relayed_signals[sender];

  device *owner = set->context.device;
  if (arena_map_is_on_gpu(arenas)) return owner->backend->copy_blocking(owner, count, &total, sizeof total);
  __atomic_store_n(count, total, __ATOMIC_RELEASE);
  return OK;
}

static status deliver(void *context, uint32_t sender, const piece_header *piece, const char *data) {
  window_set *set = context;
  pthread_mutex_lock(&set->lock);
  status result = piece->bytes ? copy_into_window(set, sender, piece, data) : OK;
  pthread_mutex_unlock(&set->lock);

  return result == OK && piece->is_last ? count_signal(set, sender) : result;
}

status window_set_create_relay(window_set *set, relay_network network, relay **result, endpoint *own_address) {
  const relay_options options = {.network = network,
                                 .device = set->context.device,
                                 .health = set->context.health,
                                 .deliver = deliver,
                                 .context = set};
  return relay_create(&options, result, own_address);
}
