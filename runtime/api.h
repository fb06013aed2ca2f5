/* What the functions of weft.h share. */
#ifndef WEFT_RUNTIME_API_H
#define WEFT_RUNTIME_API_H

#include "support/common.h"
#include "support/status.h"
#include "weft.h"

static inline weft_status to_public(status result) { return (weft_status)result; }

/* Copies a caller's size-tagged struct, which may be NULL, into ours. Fields that the caller lacks become zero; a
 * newer caller's extra fields must be zero. */
status struct_read(const char *type, const void *theirs, void *ours, size_t our_size);
/* Fills as much of a caller's size-tagged struct as both know. */
status struct_write(const char *type, void *theirs, const void *ours, size_t our_size);

#define REQUIRE(pointer)                                                                                               \
  do {                                                                                                                 \
    if (!(pointer)) return FAIL(ERROR_ARGUMENT, "the argument `%s` is NULL", #pointer);                                \
  } while (0)

#endif
