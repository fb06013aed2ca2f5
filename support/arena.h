/* An arena owns allocations and frees them at once. A zeroed arena is empty. Vectors grow inside an arena. */
#ifndef WEFT_SUPPORT_ARENA_H
#define WEFT_SUPPORT_ARENA_H

#include "support/common.h"
#include "support/status.h"

typedef struct {
  struct arena_block *newest;
} arena;

/* Returns zeroed memory, or NULL with the thread's message set. */
void *arena_allocate(arena *memory, size_t count, size_t size);
/* Takes NULL too. What is added is not zeroed. On failure the items stay as they are. */
void *arena_resize(arena *memory, void *items, size_t count, size_t size);
char *arena_print(arena *memory, const char *format, ...) PRINTF_LIKE(2);
/* Returns `count` indices that are all NONE, or NULL. */
uint32_t *arena_indices(arena *memory, size_t count);
void arena_free(arena *memory);

#define ARENA_NEW(memory, pointer, count)                                                                              \
  (((pointer) = arena_allocate(memory, count, sizeof *(pointer))) ? OK : ERROR_MEMORY)
#define ARENA_INDICES(memory, pointer, count) (((pointer) = arena_indices(memory, count)) ? OK : ERROR_MEMORY)

#define VECTOR(type)                                                                                                   \
  struct {                                                                                                             \
    type *at;                                                                                                          \
    uint32_t count, capacity;                                                                                          \
  }

typedef VECTOR(uint32_t) index_vector;

/* Makes room for `wanted` items in the array whose pointer is stored at `array`. The array may move. */
status arena_grow(arena *memory, void *array, uint32_t *capacity, uint64_t wanted, size_t size);

#define VECTOR_RESERVE(memory, vector, more)                                                                           \
  ((vector).at && (uint64_t)(vector).count + (more) <= (vector).capacity                                               \
       ? OK                                                                                                            \
       : arena_grow(memory, &(vector).at, &(vector).capacity, (uint64_t)(vector).count + (more), sizeof *(vector).at))

/* Appends an item, which must not be read from the vector itself. */
#define VECTOR_PUSH(memory, vector, ...)                                                                               \
  (VECTOR_RESERVE(memory, vector, 1) != OK ? ERROR_MEMORY                                                              \
                                           : ((vector).at[(vector).count] = (__VA_ARGS__), (vector).count++, OK))

/* Removes the item at a pointer, by moving the last item into its place. */
#define VECTOR_REMOVE(vector, item) (*(item) = (vector).at[--(vector).count])

#define VECTOR_EACH(item, vector)                                                                                      \
  for (__typeof__ (&*(vector).at)(item) = (vector).at; (item) && (item) != (vector).at + (vector).count; (item)++)

#define VECTOR_SORT(vector, compare)                                                                                   \
  ((vector).count ? qsort((vector).at, (vector).count, sizeof *(vector).at, compare) : (void)0)

#endif
