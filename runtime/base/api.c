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

static status tagged_size(const char *type, const void *theirs, size_t *size) {
  enum { LARGEST_PLAUSIBLE = 4096 };
  if (!theirs) return FAIL(ERROR_ARGUMENT, "the %s is NULL", type);
  memcpy(size, theirs, sizeof *size);
  if (*size < sizeof *size || *size > LARGEST_PLAUSIBLE)
    return FAIL(ERROR_ARGUMENT, "the %s has size %zu; set its `size` to sizeof(%s)", type, *size, type);
  return OK;
}

status struct_read(const char *type, const void *theirs, void *ours, size_t our_size) {
  size_t size;
  memset(ours, 0, our_size);
  if (!theirs) return OK;
  TRY(tagged_size(type, theirs, &size));
  for (size_t i = our_size; i < size; i++)
    if (((const char *)theirs)[i])
      return FAIL(ERROR_UNAVAILABLE, "the %s sets a field that weft %s does not have", type, WEFT_VERSION);
  memcpy(ours, theirs, min_u64(size, our_size));
  return OK;
}

status struct_write(const char *type, void *theirs, const void *ours, size_t our_size) {
  size_t size;
  TRY(tagged_size(type, theirs, &size));
  memset((char *)theirs + sizeof size, 0, size - sizeof size);
  memcpy((char *)theirs + sizeof size, (const char *)ours + sizeof size, min_u64(size, our_size) - sizeof size);
  return OK;
}
