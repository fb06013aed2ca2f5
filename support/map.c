#include "support/map.h"

typedef struct map_entry {
  uint64_t high, low;
  uint32_t value;
  bool used;
} map_entry;

static map_entry *probe(const map *table, uint64_t high, uint64_t low) {
  for (size_t at = scramble(hash_next(high, low));; at++) {
    map_entry *entry = &table->entries[at & (table->capacity - 1)];
    if (!entry->used || (entry->high == high && entry->low == low)) return entry;
  }
}

static status grow(arena *memory, map *table) {
  map larger = {.count = table->count, .capacity = max_u64(64, table->capacity * 2)};
  TRY(ARENA_NEW(memory, larger.entries, larger.capacity));
  for (size_t i = 0; i < table->capacity; i++) {
    const map_entry *entry = &table->entries[i];
    if (entry->used) *probe(&larger, entry->high, entry->low) = *entry;
  }
  *table = larger;
  return OK;
}

status map_slot(arena *memory, map *table, uint64_t high, uint64_t low, uint32_t **value) {
  if (table->count * 4 >= table->capacity * 3) TRY(grow(memory, table));
  map_entry *entry = probe(table, high, low);
  if (!entry->used) {
    *entry = (map_entry){high, low, NONE, true};
    table->count++;
  }
  *value = &entry->value;
  return OK;
}

uint32_t map_get(const map *table, uint64_t high, uint64_t low) {
  if (!table->capacity) return NONE;
  const map_entry *entry = probe(table, high, low);
  return entry->used ? entry->value : NONE;
}
