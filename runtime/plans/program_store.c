#include "runtime/plans/program_store.h"

enum { PAGE_BYTES = 4 << 20 };

status program_store_open(program_store *store, device *d) {
  void *first;
  *store = (program_store){.heap = {.device = d, .page_bytes = PAGE_BYTES}, .lock = PTHREAD_MUTEX_INITIALIZER};
  return device_heap_take(&store->heap, 0, &first);
}

void program_store_close(program_store *store) {
  VECTOR_EACH (entry, store->entries) weft_plan_free(entry->plan);
  device_heap_free(&store->heap);
}

status program_store_get(program_store *store, const weft_plan *p, compile_target target, uint32_t rank,
                         void *const *stream, uint32_t *entry) {
  stored_code added = {.plan = (weft_plan *)p};
  uint32_t *slot;
  TRY(plan_program(added.plan, target, &added.program));
  TRY(map_slot(&store->heap.memory, &store->index, (uintptr_t)added.program, rank, &slot));
  if ((*entry = *slot) != NONE) return OK;
  const rank_program *own = &added.program->ranks[rank];
  TRY(device_heap_upload(&store->heap, own->code, (size_t)own->lanes * own->lane_words * sizeof(code_word), stream,
                         (const void **)&added.code));
  pthread_mutex_lock(&store->lock);
  status pushed = VECTOR_PUSH(&store->heap.memory, store->entries, added);
  pthread_mutex_unlock(&store->lock);
  TRY(pushed);
  plan_retain(p);
  *entry = *slot = store->entries.count - 1;
  return OK;
}

static stored_code find_entry(program_store *store, uint32_t entry) {
  stored_code found = {0};
  pthread_mutex_lock(&store->lock);
  if (entry < store->entries.count)
    found.plan = store->entries.at[entry].plan, found.program = store->entries.at[entry].program;
  pthread_mutex_unlock(&store->lock);
  return found;
}

const char *program_store_name(program_store *store, uint32_t entry) {
  stored_code found = find_entry(store, entry);
  return found.plan ? found.plan->checked.plan.name : "pairwise";
}

place program_store_place(program_store *store, uint32_t entry, uint32_t step, const dialect **words) {
  stored_code found = find_entry(store, entry);
  *words = found.plan ? found.plan->checked.plan.dialect : NULL;
  return found.plan && step < found.program->steps ? found.program->places[step] : NOWHERE;
}
