/* The bytecode that a rank has uploaded. It stays until the rank is destroyed, since a graph may replay it. */
#ifndef WEFT_RUNTIME_CODE_STORE_H
#define WEFT_RUNTIME_CODE_STORE_H

#include "runtime/devices/device.h"
#include "runtime/plan.h"
#include "support/map.h"

typedef struct {
  weft_plan *plan; /* a reference */
  const program *program;
  const code_word *code; /* on the device */
} stored_code;

typedef struct {
  char *memory;
  size_t size, used;
} code_page;

typedef struct {
  arena memory;
  device *device;
  uint32_t rank;
  compile_target target; /* but for the placement */
  VECTOR(stored_code) entries;
  VECTOR(code_page) pages;
  map index;
} code_store;

status code_store_open(code_store *store, device *d, uint32_t rank, compile_target target);
void code_store_close(code_store *store);

/* Gives an entry's number, compiling and uploading on first use. `stream` points to the stream on which the code will
 * first run, or is NULL if that is not known. */
status code_store_get(code_store *store, const weft_plan *p, placement where, void *const *stream, uint32_t *entry);

#endif
