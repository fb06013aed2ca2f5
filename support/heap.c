#include "support/heap.h"

static bool precedes(heap_entry a, heap_entry b) { return a.key < b.key || (a.key == b.key && a.index < b.index); }

status heap_push(arena *memory, heap *h, double key, uint32_t index) {
  heap_entry added = {key, index};
  TRY(VECTOR_PUSH(memory, *h, added));
  uint32_t at = h->count - 1;
  for (; at && precedes(added, h->at[(at - 1) / 2]); at = (at - 1) / 2) h->at[at] = h->at[(at - 1) / 2];
  h->at[at] = added;
  return OK;
}

heap_entry heap_pop(heap *h) {
  heap_entry least = h->at[0], moved = h->at[--h->count];
  size_t at = 0;
  for (size_t child; (child = 2 * at + 1) < h->count; at = child) {
    child += child + 1 < h->count && precedes(h->at[child + 1], h->at[child]);
    if (!precedes(h->at[child], moved)) break;
    h->at[at] = h->at[child];
  }
  h->at[at] = moved;
  return least;
}
