#include "runtime/code_store.h"

enum { PAGE_BYTES = 4 << 20, CODE_ALIGNMENT = 128 };

static status add_page(code_store *store, size_t size) {
  code_page page = {.size = max_u64(size, PAGE_BYTES)};
  TRY(VECTOR_RESERVE(&store->memory, store->pages, 1));
  TRY(store->device->backend->allocate_raw(store->device, page.size, (void **)&page.memory));
  return VECTOR_PUSH(&store->memory, store->pages, page);
}

status code_store_open(code_store *store, device *d, uint32_t rank, compile_target target) {
  *store = (code_store){.device = d, .rank = rank, .target = target};
  return add_page(store, 0);
}

void code_store_close(code_store *store) {
  VECTOR_EACH (page, store->pages) store->device->backend->release(store->device, page->memory, page->size);
  VECTOR_EACH (entry, store->entries) weft_plan_free(entry->plan);
  arena_free(&store->memory);
}

/* The caller's stream is the one that surely shares no hardware queue with a waiting peer; but a graph would repeat
 * the copy on every replay. */
static status upload(code_store *store, const rank_program *own, void *const *stream, const code_word **code) {
  device *d = store->device;
  size_t size = (size_t)own->lanes * own->lane_words * sizeof(code_word);
  const code_page *last = &store->pages.at[store->pages.count - 1];
  if (size > last->size - last->used) TRY(add_page(store, round_up(size, CODE_ALIGNMENT)));
  code_page *page = &store->pages.at[store->pages.count - 1];
  char *to = page->memory + page->used;
  page->used += round_up(size, CODE_ALIGNMENT);
  *code = (const code_word *)to;
  if (!stream || d->backend->is_capturing(d, *stream)) return d->backend->copy_aside(d, to, own->code, size);
  return d->backend->copy(d, to, own->code, size, *stream);
}

status code_store_get(code_store *store, const weft_plan *p, placement where, void *const *stream, uint32_t *entry) {
  *entry = map_get(&store->index, (uintptr_t)p, where);
  if (*entry != NONE) return OK;
  stored_code added = {.plan = (weft_plan *)p};
  uint32_t *slot;
  store->target.where = where;
  TRY(plan_program(added.plan, store->target, &added.program));
  TRY(upload(store, &added.program->ranks[store->rank], stream, &added.code));
  TRY(map_slot(&store->memory, &store->index, (uintptr_t)p, where, &slot));
  TRY(VECTOR_PUSH(&store->memory, store->entries, added));
  plan_retain(p);
  *entry = *slot = store->entries.count - 1;
  return OK;
}
