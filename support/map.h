/* A hash table from pairs of 64-bit keys to indices. A zeroed map is empty; its memory belongs to an arena. */
#ifndef WEFT_SUPPORT_MAP_H
#define WEFT_SUPPORT_MAP_H

#include "support/arena.h"

typedef struct {
  struct map_entry *entries;
  size_t count, capacity;
} map;

/* Points `value` at the key's index, which starts as NONE. The pointer holds until the next call. */
status map_slot(arena *memory, map *table, uint64_t high, uint64_t low, uint32_t **value);
/* Returns NONE for an absent key. */
uint32_t map_get(const map *table, uint64_t high, uint64_t low);

#endif
