#include "runtime/memory/arena_map.h"

#include <stdlib.h>

#include "interpreter/protocol/p2p.h"

enum {
  HALF_ALIGNMENT = 4096,
  PACKET_SHARE = 4,          /* a half has one part in so many for flags and packets */
  ARENA_ALIGNMENT = 1 << 16, /* dmabuf wants whole pages, whatever their size */

  MAX_STRIPES = 8,

  /* A half of a channel is a whole number of units, so that the parts of its slots are whole vectors, and its ring
   * whole lines. A unit of room is a little longer, since the slots need some of it. */
  CHANNEL_UNIT = HALF_PER_SHORT_OP * 2 * VECTOR_BYTES,
  UNIT_ROOM = 1024,
  STRIPED_UNITS = 128, /* a pair gets another channel only if each keeps halves of so many */
  MAX_UNITS = 1024,

  MAX_PIECE_BYTES = 128 << 10, /* as in NCCL's pool */
  MIN_PIECE_PER_HALF = 2,      /* with shorter pieces, a pool is not worth its memory */
};

_Static_assert(STRIPED_UNITS *CHANNEL_UNIT *MIN_PIECE_PER_HALF > MAX_PIECE_BYTES, "striped channels have no pool");

/* The pool is no larger than one half of the arena. Long pieces come before further leases. */
static channel_pool pool_for(const arena_layout *layout, uint32_t blocks, uint64_t start) {
  const uint64_t block_bytes = layout->half_bytes / blocks;
  const uint64_t piece_bytes = min_u64(block_bytes / pool_block_pieces(1) / LINE_BYTES * LINE_BYTES, MAX_PIECE_BYTES);
  if (piece_bytes < (uint64_t)MIN_PIECE_PER_HALF * layout->channel_half) return (channel_pool){0};

  const uint64_t leases = min_u64((block_bytes / piece_bytes - 1) / LEASE_PIECES, MAX_BLOCK_LEASES);
  return (channel_pool){.start = start, .piece_bytes = (uint32_t)piece_bytes, .block_leases = (uint32_t)leases};
}

arena_layout arena_layout_for(uint64_t scratch_bytes, uint32_t ranks, uint32_t blocks, bool has_proxies) {
  arena_layout layout = {.half_bytes = scratch_bytes / 2 / HALF_ALIGNMENT * HALF_ALIGNMENT};
  layout.packet_bytes = layout.half_bytes / PACKET_SHARE;

  /* All channels together get about as much memory as one half of the arena. */
  uint32_t rings = has_proxies ? 2 : 1;
  uint64_t units = layout.half_bytes / ranks / rings / CHANNEL_HALVES / UNIT_ROOM;
  uint64_t stripes = min_u64(min_u32(blocks, MAX_STRIPES), units / STRIPED_UNITS);
  layout.pair_stripes = (uint32_t)max_u64(stripes, 1);

  layout.channel_half = CHANNEL_UNIT * (uint32_t)max_u64(min_u64(units / layout.pair_stripes, MAX_UNITS), 1);
  layout.channel_bytes = LINE_BYTES + rings * ring_bytes(layout.channel_half);

  uint64_t all_channels = (uint64_t)ranks * layout.pair_stripes * layout.channel_bytes;
  uint64_t channels_end = round_up(CONTROL_BYTES + 2 * layout.half_bytes + all_channels, LINE_BYTES);
  layout.pool = pool_for(&layout, blocks, channels_end);
  layout.signals_start = channels_end + blocks * pool_block_pieces(layout.pool.block_leases) * layout.pool.piece_bytes;
  layout.total_bytes = round_up(layout.signals_start + signal_area_bytes(ranks), ARENA_ALIGNMENT);
  return layout;
}

static size_t table_bytes(const arena_map *map) { return map->info->ranks * sizeof *map->all; }

status arena_map_open(arena_map *map, const rank_info *info, device *owner, arena_layout layout) {
  *map = (arena_map){.info = info, .device = owner, .layout = layout};
  TRY(ARENA_NEW(&map->memory, map->all, info->ranks));
  return owner->backend->allocate(owner, table_bytes(map), (void **)&map->all_on_device);
}

/* A new arena is zeroed. Its pass numbers must be set before any peer may write to it. */
static void set_first_passes(const arena_map *map, control_block *control) {
  for (uint32_t block = 0; block < MAX_BLOCKS; block++) control->next_pass[block] = FIRST_PASS;
  for (uint32_t rank = 0; rank < map->info->ranks; rank++) control->peers[rank].progress.opened = FIRST_PASS - 1;
}

static status write_first_passes(const arena_map *map) {
  control_block *control = calloc(1, sizeof *control);
  if (!control) return FAIL(ERROR_MEMORY, "out of memory for a communicator");
  set_first_passes(map, control);

  size_t used_bytes = offsetof(control_block, peers) + map->info->ranks * sizeof(peer_state);
  status result = map->device->backend->copy_blocking(map->device, map->own, control, used_bytes);
  free(control);
  return result;
}

static status allocate_virtual(arena_map *map) {
  map->is_virtual = true;
  return map->device->backend->allocate_virtual(map->device, map->layout.total_bytes, (void **)&map->own,
                                                &map->description);
}

status arena_map_allocate(arena_map *map) {
  if (map->prefers_virtual)
    TRY(allocate_virtual(map));
  else
    TRY(map->device->backend->allocate(map->device, map->layout.total_bytes, (void **)&map->own));
  map->network = map->own;
  return write_first_passes(map);
}

static status pin_if_staged(const arena_map *map, char *address) {
  return arena_map_is_staged(map) ? map->device->backend->pin(map->device, address, map->layout.total_bytes) : OK;
}

status arena_map_allocate_shared(arena_map *map, const backend *kind) {
  map->shared_kind = kind;
  if (map->prefers_virtual && arena_map_is_on_gpu(map))
    TRY(allocate_virtual(map));
  else
    TRY(kind->allocate_shared(map->device, map->layout.total_bytes, (void **)&map->own, &map->description));
  arena_map_set(map, map->info->rank, map->own);
  map->network = map->own;

  TRY(pin_if_staged(map, map->own));
  return write_first_passes(map);
}

status arena_map_stage_network(arena_map *map) {
  void *twin;
  TRY(map->device->backend->allocate_host(map->device, map->layout.total_bytes, &twin));
  map->network = twin;
  set_first_passes(map, control_of(map->network));
  return OK;
}

status arena_map_attach(arena_map *map, uint32_t rank, const shared_memory *description) {
  void *mapped;
  TRY(map->shared_kind->map_shared(map->device, description, map->layout.total_bytes, &mapped));
  arena_map_set(map, rank, mapped);
  return pin_if_staged(map, mapped);
}

status arena_map_publish(arena_map *map) {
  return map->device->backend->copy_blocking(map->device, map->all_on_device, map->all, table_bytes(map));
}

void arena_map_stop_sharing(arena_map *map) { map->shared_kind->stop_sharing(&map->description); }

static void unmap_all(arena_map *map) {
  arena_map_stop_sharing(map);
  for (uint32_t rank = 0; rank < map->info->ranks; rank++) {
    char *mapped = map->all[rank];
    bool is_on_another_host = rank != map->info->rank && mapped == map->own;
    map->all[rank] = NULL;
    if (!mapped || is_on_another_host) continue;

    if (arena_map_is_staged(map)) map->device->backend->unpin(map->device, mapped);
    map->shared_kind->unmap_shared(map->device, mapped, map->layout.total_bytes);
  }
}

void arena_map_clear(arena_map *map) {
  if (!map->own) return;
  arena_map_leave_multicast(map);

  char *twin = map->network == map->own ? NULL : map->network;
  if (map->shared_kind)
    unmap_all(map);
  else if (map->is_virtual)
    map->device->backend->unmap_shared(map->device, map->own, map->layout.total_bytes);
  else
    map->device->backend->release(map->device, map->own, map->layout.total_bytes);

  /* Freeing the arena has waited for the rank's kernels. */
  if (twin) map->device->backend->release_host(map->device, twin, map->layout.total_bytes);
  map->own = map->network = NULL;
  map->is_virtual = false;
}

void arena_map_close(arena_map *map) {
  if (!map->device) return;
  arena_map_clear(map);
  arena_map_forget_saved(map);
  map->device->backend->release(map->device, map->all_on_device, table_bytes(map));
  arena_free(&map->memory);
}

static size_t channels_start(const arena_map *map) { return CONTROL_BYTES + 2 * map->layout.half_bytes; }

/* ---- Multicast. */

status arena_map_join_multicast(arena_map *map, multicast_team *team) {
  const backend *kind = map->device->backend;
  if (map->info->rank != 0) return kind->multicast_join(map->device, team, &map->multicast);

  *team = (multicast_team){.members = map->info->ranks, .size = channels_start(map)};
  return kind->multicast_create(map->device, team, &map->multicast);
}

status arena_map_bind_multicast(arena_map *map) {
  device *gpu = map->device;
  void *address;
  TRY(gpu->backend->multicast_bind(map->multicast, map->own, &address));

  const uint64_t shift = (uintptr_t)address - (uintptr_t)map->own;
  return gpu->backend->copy_blocking(gpu, &control_of(map->own)->multicast_shift, &shift, sizeof shift);
}

void arena_map_leave_multicast(arena_map *map) {
  if (map->multicast) map->device->backend->multicast_leave(map->multicast);
  map->multicast = NULL;
}

/* ---- Suspending. */

static size_t tail_bytes(const arena_map *map) { return map->layout.total_bytes - channels_start(map); }

status arena_map_save(arena_map *map) {
  if (!map->is_virtual) return OK;
  map->saved = malloc(CONTROL_BYTES + tail_bytes(map));
  if (!map->saved) return FAIL(ERROR_MEMORY, "out of host memory for a communicator's state");

  device *gpu = map->device;
  TRY(gpu->backend->copy_blocking(gpu, map->saved, map->own, CONTROL_BYTES));
  return gpu->backend->copy_blocking(gpu, map->saved + CONTROL_BYTES, map->own + channels_start(map), tail_bytes(map));
}

void arena_map_forget_saved(arena_map *map) {
  free(map->saved);
  map->saved = NULL;
}

/* On the CPU only the halves go, and of those the whole pages. The rest stays where a proxy may still write to it. */
static size_t find_discardable(const arena_map *map, char **begin) {
  const uintptr_t start = round_up((uintptr_t)halves_of(map->own), ARENA_ALIGNMENT);
  const uintptr_t end = ((uintptr_t)map->own + channels_start(map)) / ARENA_ALIGNMENT * ARENA_ALIGNMENT;
  *begin = map->own + (start - (uintptr_t)map->own);
  return map->device->backend->discard && !map->may_be_pinned ? minus_or_zero(end, start) : 0;
}

void arena_map_empty(arena_map *map) {
  const backend *kind = map->device->backend;
  char *begin;
  size_t discardable = find_discardable(map, &begin);
  if (discardable) kind->discard(begin, discardable);
  if (map->multicast) kind->multicast_unbind(map->multicast);

  for (uint32_t rank = 0; kind->empty_virtual && rank < map->info->ranks; rank++)
    kind->empty_virtual(map->device, map->all[rank]);
}

status arena_map_refill_own(arena_map *map) {
  if (!map->is_virtual) return OK;

  device *gpu = map->device;
  TRY(gpu->backend->refill_virtual(gpu, map->own));
  TRY(gpu->backend->copy_blocking(gpu, map->own, map->saved, CONTROL_BYTES));
  TRY(gpu->backend->copy_blocking(gpu, map->own + channels_start(map), map->saved + CONTROL_BYTES, tail_bytes(map)));
  return map->multicast ? arena_map_bind_multicast(map) : OK;
}

status arena_map_refill_peers(arena_map *map) {
  const backend *kind = map->device->backend;
  for (uint32_t rank = 0; kind->refill_virtual && rank < map->info->ranks; rank++) {
    status result = kind->refill_virtual(map->device, map->all[rank]);
    if (result != OK) return FAIL(result, "cannot map the memory of rank %u: %s", rank, error_message());
  }
  return OK;
}

static size_t own_device_bytes(const arena_map *map) {
  if (map->shared_kind && arena_map_is_staged(map)) return 0;
  return map->layout.total_bytes;
}

size_t arena_map_device_bytes(const arena_map *map) { return own_device_bytes(map) + table_bytes(map); }

size_t arena_map_suspendable_bytes(const arena_map *map) {
  char *begin;
  return map->is_virtual ? own_device_bytes(map) : find_discardable(map, &begin);
}
