/* What the functions of weft.h share: checks of their arguments, and the structs that begin with their own size. */
#ifndef WEFT_RUNTIME_BASE_API_H
#define WEFT_RUNTIME_BASE_API_H

#include "support/common.h"
#include "support/status.h"
#include "weft.h"

static inline weft_status to_public(status result) { return (weft_status)result; }

/* Fails the calling function, naming the argument, if the pointer is NULL. */
#define REQUIRE(pointer)                                                                                               \
  do {                                                                                                                 \
    if (!(pointer)) return FAIL(ERROR_ARGUMENT, "the argument `%s` is NULL", #pointer);                                \
  } while (0)

/* Copies a caller's size-tagged struct, which may be NULL, into ours. Fields that an older caller lacks become zero,
 * and a newer caller's extra fields must be zero. `type` names the struct in errors. */
status struct_read(const char *type, const void *theirs, void *ours, size_t our_size);
/* Fills in as much of a caller's size-tagged struct as both sides know. */
status struct_write(const char *type, void *theirs, const void *ours, size_t our_size);

/* Points `call` at an element of the caller's array. If the caller was built with another size of weft_call, it points
 * at a converted copy in `storage` instead. */
static inline status call_at(const weft_call *calls, size_t index, weft_call *storage, const weft_call **call) {
  *call = (const weft_call *)((const char *)calls + index * calls->size);
  if (calls->size == sizeof *storage && (*call)->size == sizeof *storage) return OK;

  TRY(struct_read("weft_call", *call, storage, sizeof *storage));
  storage->size = sizeof *storage;
  *call = storage;
  return OK;
}

/* Whether a call is made of sends and receives, rather than being a collective that runs a plan. */
static inline bool is_p2p(const weft_call *call) {
  return !call->plan && call->collective >= WEFT_SEND && call->collective <= WEFT_ALLTOALLV;
}

static inline status check_type(weft_type type) {
  return (unsigned)type <= WEFT_E5M2 ? OK : FAIL(ERROR_ARGUMENT, "%d is not a weft_type", (int)type);
}

#endif
