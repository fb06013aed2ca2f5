/* Names the cause of a hang or a failure, from the dumps of all ranks. */
#ifndef WEFT_RUNTIME_DIAGNOSE_CAUSES_H
#define WEFT_RUNTIME_DIAGNOSE_CAUSES_H

#include "compiler-tools/ir/place.h"
#include "runtime/diagnose/dumps.h"

typedef enum {
  CAUSE_NONE,
  CAUSE_DEAD,
  CAUSE_STOPPED,
  CAUSE_MISSING,
  CAUSE_ORDER,
  CAUSE_COUNT,
  CAUSE_ARGUMENT,
  CAUSE_HELD_UP,
  CAUSE_ABORTED,
  CAUSE_UNKNOWN,
  CAUSES
} cause_kind;

extern const char *const cause_names[CAUSES];

typedef struct {
  cause_kind kind;
  uint32_t rank; /* or NONE */
  phrase text;
} cause;

cause find_cause(const dump_set *set, const comm_dumps *comm);

/* Its name, if it has one, and its identity. */
phrase comm_title(const comm_dumps *comm);

#endif
