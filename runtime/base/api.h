/* What the functions of weft.h share. */
#ifndef WEFT_RUNTIME_BASE_API_H
#define WEFT_RUNTIME_BASE_API_H

#include "support/common.h"
#include "support/status.h"
#include "weft.h"

static inline weft_status to_public(status result) { return (weft_status)result; }

/* Copies a caller's size-tagged struct, which may be NULL, into ours. Fields that the caller lacks become zero; a
 * newer caller's extra fields must be zero. */
status struct_read(const char *type, const void *theirs, void *ours, size_t our_size);
/* Fills as much of a caller's size-tagged struct as both know. */
status struct_write(const char *type, void *theirs, const void *ours, size_t our_size);

/* Points at one of an array of calls, or at its copy in `known` if the caller's are of another size. */
static inline status call_at(const weft_call *calls, size_t index, weft_call *known, const weft_call **call) {
  *call = (const weft_call *)((const char *)calls + index * calls->size);
  if (calls->size == sizeof *known && (*call)->size == sizeof *known) return OK;
  TRY(struct_read("weft_call", *call, known, sizeof *known));
  known->size = sizeof *known;
  *call = known;
  return OK;
}

static inline bool is_p2p(const weft_call *call) {
  return !call->plan && call->collective >= WEFT_SEND && call->collective <= WEFT_ALLTOALLV;
}

#define REQUIRE(pointer)                                                                                               \
  do {                                                                                                                 \
    if (!(pointer)) return FAIL(ERROR_ARGUMENT, "the argument `%s` is NULL", #pointer);                                \
  } while (0)

#endif
