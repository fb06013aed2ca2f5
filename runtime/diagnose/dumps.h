/* The dumps of a folder, by communicator and rank. */
#ifndef WEFT_RUNTIME_DIAGNOSE_DUMPS_H
#define WEFT_RUNTIME_DIAGNOSE_DUMPS_H

#include "runtime/observe/observer.h"
#include "support/file.h"

typedef struct {
  const char *text;
  uint32_t peer; /* or NONE */
} dumped_lane;

typedef struct {
  const char *host;
  uint64_t process, time;
  bool stalled; /* a lane had waited past the deadline, before any failure */
  failure_kind failure;
  uint32_t origin, silent; /* ranks, or NONE */
  VECTOR(dumped_lane) lanes;
  VECTOR(recorded_call) calls; /* by series and number */
  uint64_t *totals;            /* by series; NULL where the recorder was off */
} rank_dump;

typedef struct {
  const char *identity, *name;
  uint32_t ranks;
  uint64_t time;  /* of its last dump */
  rank_dump **of; /* by rank; NULL for one that has left none */
} comm_dumps;

typedef struct {
  arena memory;
  VECTOR(comm_dumps) comms;
} dump_set;

/* `is_dump` is false for JSON of another kind, which is no error. */
status dumps_add(dump_set *set, bytes text, bool *is_dump);
/* Reads the folder's .json files, and leaves the communicators in the order of their times. */
status dumps_read(dump_set *set, const char *folder);

/* NULL where the recorder no longer has it. */
const call_record *dump_find(const rank_dump *dump, uint32_t series, uint64_t number);

#endif
