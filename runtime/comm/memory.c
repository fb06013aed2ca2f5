/* The functions of weft.h that register memory. */
#include "runtime/comm/private.h"

static status allocate(weft_comm *comm, size_t size, void **memory) {
  REQUIRE(memory);
  *memory = NULL;
  REQUIRE(comm);
  return registry_allocate(&comm->registry, size, memory);
}

weft_status weft_mem_alloc(weft_comm *comm, size_t size, void **memory) {
  return to_public(allocate(comm, size, memory));
}

static status add(weft_comm *comm, void *memory, size_t size) {
  REQUIRE(comm);
  REQUIRE(memory);
  return registry_add(&comm->registry, memory, size);
}

weft_status weft_register(weft_comm *comm, void *memory, size_t size) { return to_public(add(comm, memory, size)); }

/* Even with NULL, it frees what was given back earlier and was then still held by a graph. */
static status give_back(weft_comm *comm, void *memory, bool is_owned) {
  REQUIRE(comm);
  if (memory) TRY(registry_retire(&comm->registry, memory, is_owned));
  registry_sweep(&comm->registry);
  return OK;
}

weft_status weft_mem_free(weft_comm *comm, void *memory) { return to_public(give_back(comm, memory, true)); }

weft_status weft_deregister(weft_comm *comm, void *memory) { return to_public(give_back(comm, memory, false)); }
