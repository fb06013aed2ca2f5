#include "compiler-tools/generate/hosts.h"

static status number_hosts(arena *memory, const algorithm_spec *spec, host_map *hosts) {
  map numbers = {0};
  for (uint32_t i = 0; i < spec->ranks; i++) {
    uint32_t rank = (spec->root + i) % spec->ranks;
    uint32_t *number;
    TRY(map_slot(memory, &numbers, spec->hosts ? spec->hosts[rank] : rank / spec->host_ranks, 0, &number));
    if (*number == NONE) *number = hosts->count++;
    hosts->host_of[rank] = *number;
  }
  return OK;
}

static status group_ranks(arena *memory, uint32_t ranks, host_map *hosts) {
  uint32_t *sizes;
  TRY(ARENA_NEW(memory, sizes, hosts->count));
  TRY(ARENA_NEW(memory, hosts->first, (size_t)hosts->count + 1));

  /* A position first counts within its host. */
  for (uint32_t rank = 0; rank < ranks; rank++) hosts->position_of[rank] = sizes[hosts->host_of[rank]]++;

  for (uint32_t host = 0; host < hosts->count; host++) {
    hosts->first[host + 1] = hosts->first[host] + sizes[host];
    hosts->most_ranks = max_u32(hosts->most_ranks, sizes[host]);
  }

  for (uint32_t rank = 0; rank < ranks; rank++) {
    hosts->position_of[rank] += hosts->first[hosts->host_of[rank]];
    hosts->ranks[hosts->position_of[rank]] = rank;
  }
  return OK;
}

status host_map_build(arena *memory, const algorithm_spec *spec, host_map *hosts) {
  *hosts = (host_map){0};
  if (!spec->hosts && !spec->host_ranks) return FAIL(ERROR_ARGUMENT, "a host needs at least one rank");

  TRY(ARENA_NEW(memory, hosts->ranks, spec->ranks));
  TRY(ARENA_NEW(memory, hosts->host_of, spec->ranks));
  TRY(ARENA_NEW(memory, hosts->position_of, spec->ranks));
  TRY(number_hosts(memory, spec, hosts));
  return group_ranks(memory, spec->ranks, hosts);
}
