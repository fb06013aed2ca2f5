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
} stored_code;

typedef struct {
  device_heap heap;
  VECTOR(stored_code) entries;
  map index;
} code_store;

status code_store_open(code_store *store, device *d);
void code_store_close(code_store *store);

/* Gives the number of the entry with one rank's code, compiling and uploading on first use. `stream` is as for
 * device_heap_upload. */
status code_store_get(code_store *store, const weft_plan *p, compile_target target, uint32_t rank, void *const *stream,
                      uint32_t *entry);

#endif
