#include "runtime/code_store.h"

enum { PAGE_BYTES = 4 << 20 };

status code_store_open(code_store *store, device *d) {
  void *first;
  *store = (code_store){.heap = {.device = d, .page_bytes = PAGE_BYTES}};
  return device_heap_take(&store->heap, 0, &first);
}

void code_store_close(code_store *store) {
  VECTOR_EACH (entry, store->entries) weft_plan_free(entry->plan);
  device_heap_free(&store->heap);
}

status code_store_get(code_store *store, const weft_plan *p, compile_target target, uint32_t rank, void *const *stream,
                      uint32_t *entry) {
  stored_code added = {.plan = (weft_plan *)p};
  uint32_t *slot;
  TRY(plan_program(added.plan, target, &added.program));
  TRY(map_slot(&store->heap.memory, &store->index, (uintptr_t)added.program, rank, &slot));
  if ((*entry = *slot) != NONE) return OK;
  const rank_program *own = &added.program->ranks[rank];
  TRY(device_heap_upload(&store->heap, own->code, (size_t)own->lanes * own->lane_words * sizeof(code_word), stream,
                         (const void **)&added.code));
  TRY(VECTOR_PUSH(&store->heap.memory, store->entries, added));
  plan_retain(p);
  *entry = *slot = store->entries.count - 1;
  return OK;
}
