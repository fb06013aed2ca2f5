#include "runtime/health/routing_fault.h"

#include <inttypes.h>

status routing_fault_explain(routing_fault fault) {
  const int64_t value = (int64_t)pair_key(fault.value[1], fault.value[0]);
  switch ((routing_verdict)fault.verdict) {
  case ROUTING_BAD_EXPERT:
    return FAIL(ERROR_ARGUMENT,
                "token %u of rank %u names expert %" PRId64 " as its choice %u, but an index must be from -1 to %u",
                fault.token, fault.rank, value, fault.position, fault.limit - 1);
  case ROUTING_TOO_MANY_TOKENS:
    return FAIL(ERROR_LIMIT, "rank %u has %" PRId64 " tokens, which overflows the max_tokens of %u", fault.rank, value,
                fault.limit);
  case ROUTING_OVERFLOW:
    return FAIL(ERROR_LIMIT,
                "rank %u names expert %" PRId64 " more than %u times, which overflows its rows; a token repeats it",
                fault.rank, value, fault.limit);
  case ROUTING_IS_GOOD: break;
  }
  return OK;
}
