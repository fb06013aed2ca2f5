/* The bytecode that a rank has uploaded. It stays until the rank is destroyed, since a graph may replay it. */
#ifndef WEFT_RUNTIME_CODE_STORE_H
#define WEFT_RUNTIME_CODE_STORE_H

#include "runtime/device_heap.h"
#include "runtime/plan.h"
#include "support/map.h"

typedef struct {
  weft_plan *plan; /* a reference */
  const program *program;
  const code_word *code; /* on the device */
  uint64_t calls;        /* counted only for the log */
} stored_code;

typedef struct {
  device_heap heap;
  pthread_mutex_t lock; /* held to add an entry, and to read one from another thread */
  VECTOR(stored_code) entries;
  map index;
} code_store;

status code_store_open(code_store *store, device *d);
void code_store_close(code_store *store);

/* Gives the number of the entry with one rank's code, compiling and uploading on first use. `stream` is as for
 * device_heap_upload. */
status code_store_get(code_store *store, const weft_plan *p, compile_target target, uint32_t rank, void *const *stream,
                      uint32_t *entry);

/* These are for any thread. An entry that does not exist stands for sends and receives. */
const char *code_store_name(code_store *store, uint32_t entry);
/* Where a step stands in its plan's source, and the words for that. */
place code_store_place(code_store *store, uint32_t entry, uint32_t step, const dialect **words);

#endif
