/* Whether a rank has failed, and why.
 *
 * It owns the report that the interpreter writes, puts a failure into words, and makes the first error stick. It also
 * owns the flight recorder. Any thread may use it once it is open. */
#ifndef WEFT_RUNTIME_HEALTH_HEALTH_H
#define WEFT_RUNTIME_HEALTH_HEALTH_H

#include "runtime/base/rank_info.h"
#include "runtime/base/rank_set.h"
#include "runtime/base/report.h"
#include "runtime/health/recorder.h"
#include "runtime/plans/program_store.h"

/* What it needs of the other ranks. The communicator supplies these, and each takes `context` first. */
typedef struct {
  /* Ends the waits of all ranks, for a failure that `origin` had first. */
  void (*raise)(void *context, failure_kind kind, uint32_t origin);
  /* A rank that is known to have stopped responding, or NONE. */
  uint32_t (*silent_rank)(void *context);
  departure (*departure_of)(void *context, uint32_t rank);
  /* Whether a rank has given up an all-gather that others may have finished. */
  bool (*has_given_up)(void *context, uint32_t rank);
  /* What is known of a link to a rank that has failed, or nothing. */
  phrase (*describe_link)(void *context, uint32_t rank);
  /* Whether a rank's progress reaches this one. That of a rank on another host does only over a link. */
  bool (*hears_progress_of)(void *context, uint32_t rank);
  /* Raises `dumps_wanted` on every other rank. */
  void (*ask_for_dumps)(void *context);
} health_ops;

typedef struct {
  const rank_info *info;
  device *device;
  program_store *programs; /* names the plan and step of a wait */
  const health_ops *ops;
  void *context;
} health_options;

typedef struct {
  health_options given;
  host_report *report;

  pthread_mutex_t error_lock;
  _Atomic status error; /* once it is not OK, neither it nor its text changes */
  char error_text[ERROR_MESSAGE_BYTES];

  recorder recorder;
  char *dump_folder;        /* WEFT_DUMP_DIR, which is empty if no dumps are wanted */
  atomic_uint dumps_wanted; /* counts the requests of other ranks, and publishes nothing else */
  pthread_mutex_t dump_lock;
} health;

/* Close it whatever the status. Closing accepts a zeroed one. */
status health_open(health *self, const health_options *options);
void health_close(health *self);

/* Returns the error that has stuck, or that the report shows, and sets the thread's message to it. */
status health_check(health *self);
/* Makes an error of the host stick, with the thread's message. Unless it is a timeout, it aborts the other ranks. */
status health_fail(health *self, status failure);
/* Whether health_check would return an error. Unlike that, it takes no lock and tells no other rank. */
bool health_has_failed(const health *self);

departure health_departure_of(const health *self, uint32_t rank);
/* A rank of the set that has gone, or NONE. A NULL set has all ranks. */
uint32_t health_gone_rank(const health *self, const rank_set *ranks);
/* Fails with a message that names that rank, if there is one. */
status health_check_present(const health *self, const rank_set *ranks);
/* For a split: fails if a rank of the set has given up an all-gather, with the cause of that if it is known. */
status health_check_none_gave_up(health *self, const rank_set *ranks);
/* A rank that is known to have stopped responding, or NONE. */
uint32_t health_silent_rank(const health *self);

/* Such as "rank 2 tb 0 step 1 (line 28) was waiting for rank 1 in plan ...". `peer` may be NONE. */
phrase health_describe_wait(const health *self, program_id id, uint32_t step, uint32_t peer);
/* The error for a failure word that another rank or thread has raised. `circumstance` is appended to the message. */
status health_explain_failure(const health *self, uint64_t failure_word, const char *circumstance);

#endif
