#include "runtime/base/api.h"

#include <string.h>

#include "compiler-tools/ir/collective.h"
#include "kernels/types.h"

_Static_assert((int)WEFT_ERROR_PEER == (int)ERROR_PEER, "statuses are converted by a cast");
_Static_assert((int)WEFT_E5M2 == (int)TYPE_E5M2, "types are converted by a cast");
_Static_assert((int)WEFT_MIN == (int)REDUCE_MIN, "operators are converted by a cast");
_Static_assert((int)WEFT_SENDRECV == (int)COLLECTIVE_SENDRECV, "collectives are converted by a cast");

const char *weft_version(void) { return WEFT_VERSION; }

const char *weft_last_error(void) { return error_message(); }

/* A size out of all proportion most likely means that the caller has not set it. */
static status tagged_size(const char *type, const void *theirs, size_t *size) {
  enum { LARGEST_PLAUSIBLE = 4096 };
  if (!theirs) return FAIL(ERROR_ARGUMENT, "the %s is NULL", type);

  memcpy(size, theirs, sizeof *size);
  if (*size < sizeof *size || *size > LARGEST_PLAUSIBLE)
    return FAIL(ERROR_ARGUMENT, "the %s has size %zu; set its `size` to sizeof(%s)", type, *size, type);
  return OK;
}

status struct_read(const char *type, const void *theirs, void *ours, size_t our_size) {
  memset(ours, 0, our_size);
  if (!theirs) return OK;

  size_t their_size;
  TRY(tagged_size(type, theirs, &their_size));
  for (size_t i = our_size; i < their_size; i++)
    if (((const char *)theirs)[i])
      return FAIL(ERROR_UNAVAILABLE, "the %s sets a field that weft %s does not have", type, WEFT_VERSION);

  memcpy(ours, theirs, min_u64(their_size, our_size));
  return OK;
}

status struct_write(const char *type, void *theirs, const void *ours, size_t our_size) {
  size_t their_size;
  TRY(tagged_size(type, theirs, &their_size));

  /* The caller's tag stays as it is. */
  const size_t tag = sizeof their_size;
  memset((char *)theirs + tag, 0, their_size - tag);
  memcpy((char *)theirs + tag, (const char *)ours + tag, min_u64(their_size, our_size) - tag);
  return OK;
}
