/* Reads the dumps that ranks have written, and groups them by communicator and rank. A dump is a file from outside, so
 * every rank in it is checked here, and users of a dump_set may index with those freely.
 *
 * A dump_set starts zeroed and owns all that it points to. The caller frees it with arena_free on its `memory`. */
#ifndef WEFT_RUNTIME_DIAGNOSE_DUMPS_H
#define WEFT_RUNTIME_DIAGNOSE_DUMPS_H

#include "runtime/health/dump_format.h"
#include "support/file.h"

/* A lane that was waiting, or had given up, when the dump was written. */
typedef struct {
  const char *text; /* A sentence that says where it waits. */
  uint32_t peer;    /* The rank that it waits for, or NONE. */
  bool awaits_signal;
} dumped_lane;

typedef struct {
  const char *host;
  uint64_t process;
  uint64_t time;   /* In seconds since 1970. */
  bool is_stalled; /* The dump was written because a lane had waited past the deadline, before any failure. */
  failure_kind failure;
  uint32_t failed_rank; /* The rank at which the failure began, or NONE. */
  uint32_t silent_rank; /* A rank that had stopped responding, or NONE. */
  VECTOR(dumped_lane) lanes;
  VECTOR(recorded_call) calls; /* The rank's latest calls, sorted by series and then by number. */
  uint64_t *totals;            /* How many calls it has made, by series_of. It is NULL if the recorder was off. */
} rank_dump;

typedef struct {
  const char *identity, *name;
  uint32_t ranks;
  uint64_t time;       /* That of its latest dump. */
  rank_dump **by_rank; /* The latest dump of each rank, or NULL for a rank that has left none. */
} comm_dumps;

typedef struct {
  arena memory;
  VECTOR(comm_dumps) comms;
} dump_set;

/* Adds one JSON document. If it is not a dump, `*is_dump` becomes false, and that is no error. */
status dumps_add(dump_set *set, bytes text, bool *is_dump);
/* Adds all .json files of a folder, and sorts the communicators from the oldest to the latest. */
status dumps_read(dump_set *set, const char *folder);

/* These find a rank's call by its number in its series. They return NULL if the rank has not made that call, or if its
 * recorder no longer held it. */
const call_record *dump_find_collective(const rank_dump *dump, uint64_t number);
const call_record *dump_find_send(const rank_dump *dump, uint32_t peer, uint64_t number);

#endif
