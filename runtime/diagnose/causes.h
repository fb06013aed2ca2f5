/* Names the cause of a hang or a failure, by comparing the dumps of all ranks. It only reads the dumps, allocates
 * nothing and returns its findings by value, so any thread may call it. */
#ifndef WEFT_RUNTIME_DIAGNOSE_CAUSES_H
#define WEFT_RUNTIME_DIAGNOSE_CAUSES_H

#include "runtime/diagnose/dumps.h"
#include "support/phrase.h"

typedef enum {
  CAUSE_NONE,     /* No rank waits or has failed. */
  CAUSE_DEAD,     /* A rank has died or lost its link. */
  CAUSE_STOPPED,  /* A rank's heartbeats have stopped. */
  CAUSE_MISSING,  /* A rank has not made a call for which others wait. */
  CAUSE_ORDER,    /* Ranks have made their calls in different orders. */
  CAUSE_COUNT,    /* Ranks have passed different counts to one call. */
  CAUSE_ARGUMENT, /* They disagree on another of its arguments. */
  CAUSE_HELD_UP,  /* A rank has made the call, but its stream has not reached it. */
  CAUSE_ABORTED,  /* A rank has aborted the communicator. */
  CAUSE_UNKNOWN,  /* Ranks wait, but the dumps do not show why. */
  CAUSES
} cause_kind;

/* The names that `weft diagnose --json` prints. */
extern const char *const cause_names[CAUSES];

typedef struct {
  cause_kind kind;
  uint32_t rank; /* The rank at fault, or NONE. */
  phrase text;   /* A sentence for the user. */
} cause;

/* Finds the cause for one communicator of the set. The others matter where a process waits in one of them instead. */
cause find_cause(const dump_set *set, const comm_dumps *comm);

/* The communicator's name, if it has one, and its identity. */
phrase comm_title(const comm_dumps *comm);

#endif
