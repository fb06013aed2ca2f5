/* The bytecode that a rank has uploaded. It stays until the rank is destroyed, since a graph may replay it. */
#ifndef WEFT_RUNTIME_PLANS_PROGRAM_STORE_H
#define WEFT_RUNTIME_PLANS_PROGRAM_STORE_H

#include "runtime/device/device_heap.h"
#include "runtime/plans/plan.h"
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
} program_store;

status program_store_open(program_store *store, device *d);
void program_store_close(program_store *store);

/* Gives the number of the entry with one rank's code, compiling and uploading on first use. `stream` is as for
 * device_heap_upload. */
status program_store_get(program_store *store, const weft_plan *p, compile_target target, uint32_t rank,
                         void *const *stream, uint32_t *entry);

/* These are for any thread. An entry that does not exist stands for sends and receives. */
const char *program_store_name(program_store *store, uint32_t entry);
/* Where a step stands in its plan's source, and the words for that. */
place program_store_place(program_store *store, uint32_t entry, uint32_t step, const dialect **words);

#endif
