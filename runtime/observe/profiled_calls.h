/* A launch's calls as NCCL would present them to a profiler. NCCL runs an alltoall, a gather and a scatter as sends and
 * receives, and its plugins know no other form of them, so those are listed here as a call for each peer. */
#ifndef WEFT_RUNTIME_OBSERVE_PROFILED_CALLS_H
#define WEFT_RUNTIME_OBSERVE_PROFILED_CALLS_H

#include "runtime/base/rank_info.h"
#include "runtime/base/rank_set.h"
#include "runtime/observe/observed_launch.h"
#include "runtime/plans/program_store.h"
#include "runtime/topology/peer_table.h"

typedef struct {
  call_record record;
  weft_collective made_as; /* the user's call, which is the record's kind unless this is a part of it */
  const void *input;       /* a send and a receive have their buffer as the output */
  void *output;
  const char *plan_name;
  bool uses_packets;

  /* These belong to launch_events.h. */
  void *api_event, *event;
  uint32_t proxy_ops;
} profiled_call;

/* It starts zeroed, and may be filled again. */
typedef struct {
  VECTOR(profiled_call) calls;
  rank_set remote_senders; /* the ranks of other hosts for whose data the launch waits */
} profiled_calls;

/* What the launches of a rank share. It is for one thread at a time. */
typedef struct {
  const rank_info *info;
  const peer_table *peers;
  program_store *programs;

  arena memory;                    /* also holds the launches' vectors */
  VECTOR(const char *) plan_names; /* by program_id, a lasting copy or NULL */
} call_describer;

/* Copies what the events need. A collective with a count of 0 is left out, as it is in NCCL. */
status profiled_calls_describe(call_describer *describer, const observed_launch *seen, profiled_calls *described);

#endif
