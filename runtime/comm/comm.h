/* A communicator is one rank. How it came to know the others is its membership: a team made by one call in one process
 * (members/team.c), or ranks that each joined by a unique id (members/member.c). */
#ifndef WEFT_RUNTIME_COMM_COMM_H
#define WEFT_RUNTIME_COMM_COMM_H

#include "runtime/device/shared_launch.h"
#include "runtime/enqueue/launch_builder.h"
#include "runtime/observe/observer.h"
#include "runtime/plans/program_store.h"
#include "runtime/proxy/proxy.h"
#include "runtime/select/selector.h"

typedef struct {
  /* All ranks call it, from the threads that use them. */
  status (*allgather)(weft_comm *comm, const void *own, void *all, size_t size);
  /* Ends the waits of all ranks, for a failure that `rank` had first. */
  void (*raise)(weft_comm *comm, failure_kind kind, uint32_t rank);
  /* A rank that is known to have stopped responding, or NONE. */
  uint32_t (*silent_rank)(const weft_comm *comm);
  /* Raises the count of dumps wanted on every other rank. */
  void (*ask_for_dumps)(weft_comm *comm);
  /* Passes an id from a leader to so many followers, which each call it with the same key. It needs no other rank. */
  status (*pass_id)(weft_comm *comm, uint32_t leader, uint32_t followers, uint32_t key, weft_unique_id *id);
  void (*destroy)(weft_comm *comm);
} membership;

struct weft_comm {
  const membership *membership;
  weft_comm_options options; /* complete; of its pointers only the strings are kept */
  device *device;
  uint32_t device_ranks;        /* of this process, that share it */
  uint64_t overlap;             /* communicators that may run on it at once */
  shared_launch *shared_launch; /* NULL where the rank has launches of its own */
  uint32_t slot;
  compile_target target; /* `private_buffers` unless they are registered; no placement */
  launch launch;         /* most of the header stays; calls fill in the rest */
  char **arenas;         /* the host's copy of the launch's */
  batch batch;
  registry registry;
  program_store code;
  selector *selector;
  proxy *proxy; /* NULL where the rank maps all arenas */
  observer observer;
  pthread_mutex_t error_lock;
  _Atomic status error; /* sticks */
  char error_text[ERROR_MESSAGE_BYTES];
};

/* Reads a caller's options, and fills in the settings. */
status comm_read_options(const weft_comm_options *given, int ranks, weft_comm_options *options);
/* Opens the rank's device: the one that the options name, or else `fallback` modulo their number. */
status comm_start(weft_comm *comm, const weft_comm_options *options, uint32_t rank, uint32_t ranks, uint32_t fallback);
/* Lowers `blocks` so that the blocks of all ranks on a device are resident together. */
status comm_fit_blocks(const weft_comm *comm, const device_capacity *capacity, uint32_t device_ranks, uint32_t *blocks);
/* Settles what ranks have agreed on, and with it the size of the arena. `sharers` is as for model_of. */
status comm_fit(weft_comm *comm, compile_target target, uint32_t sharers);
size_t comm_arena_bytes(const weft_comm *comm);
/* Once the rank has a zeroed arena, and before any peer may write to it. */
status comm_prepare_arena(weft_comm *comm);
status comm_set_arenas(weft_comm *comm, char *const *arenas);
/* Of waits on the host, which fail at the deadline whatever calls do. */
static inline uint64_t comm_timeout_ns(const weft_comm *comm) {
  return (uint64_t)(comm->options.timeout_seconds * 1e9);
}
/* Frees all but the arena. Accepts a zeroed communicator. */
void comm_release(weft_comm *comm);

/* The error for an abort or a death. `circumstance` is appended. */
status explain_alarm(uint64_t alarm, const char *circumstance);
/* "rank 2 tb 0 step 1 (line 28) was waiting for ..." */
phrase comm_describe_wait(weft_comm *comm, uint32_t entry, uint32_t step, uint32_t peer);
/* The error that has stuck to the communicator, if any, with its message. */
status comm_check(weft_comm *comm);
/* Makes a failure stick, and unless it is a timeout ends the waits of the other ranks. */
status comm_break(weft_comm *comm, status failure);

/* Joins by a unique id. `parent`, which may be NULL, gives its plans and its device. */
status member_create(const weft_unique_id *id, int rank, int ranks, const weft_comm_options *options,
                     const weft_comm *parent, weft_comm **result);

uint32_t comm_rank(const weft_comm *comm);
uint32_t comm_ranks(const weft_comm *comm);
device *comm_device(const weft_comm *comm);
registry *comm_registry(weft_comm *comm);
selector *comm_selector(const weft_comm *comm);
bool comm_shares_launch(const weft_comm *comm);
status comm_allgather(weft_comm *comm, const void *own, void *all, size_t size);

#endif
