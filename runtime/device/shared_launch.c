#include "runtime/device/shared_launch.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "interpreter/table.h"
#include "runtime/base/report.h"
#include "support/arena.h"
#include "support/clock.h"

enum { ABORT_CHECK_NS = 10000000 };

struct shared_launch {
  arena memory;
  device *gpu;
  uint32_t members, added;
  uint32_t *ranks; /* by slot */
  launch *device_copy;

  pthread_mutex_t lock; /* guards the rest */
  pthread_cond_t launched;
  uint64_t round;       /* counts the launches, failed ones too */
  uint32_t present;     /* members that have joined this round */
  kernel_launch kernel; /* runs the launches of all those */
  launch *launches;     /* by slot; one without an arena has not been handed in */
  void **streams;
  status failure;
  char message[ERROR_MESSAGE_BYTES];
};

static status allocate_slots(shared_launch *shared) {
  TRY(ARENA_NEW(&shared->memory, shared->ranks, shared->members));
  TRY(ARENA_NEW(&shared->memory, shared->launches, shared->members));
  TRY(ARENA_NEW(&shared->memory, shared->streams, shared->members));
  return shared->gpu->backend->allocate(shared->gpu, shared->members * sizeof(launch), (void **)&shared->device_copy);
}

status shared_launch_create(device *gpu, uint32_t members, shared_launch **result) {
  shared_launch *shared = malloc(sizeof *shared);
  *result = shared;
  if (!shared) return FAIL(ERROR_MEMORY, "out of memory for a shared launch");

  *shared = (shared_launch){
      .gpu = gpu, .members = members, .lock = PTHREAD_MUTEX_INITIALIZER, .launched = PTHREAD_COND_INITIALIZER};
  return allocate_slots(shared);
}

void shared_launch_destroy(shared_launch *shared) {
  if (!shared) return;
  shared->gpu->backend->release(shared->gpu, shared->device_copy, shared->members * sizeof(launch));
  arena_free(&shared->memory);
  free(shared);
}

uint32_t shared_launch_add_rank(shared_launch *shared, uint32_t rank) {
  uint32_t slot = shared->added++;
  shared->ranks[slot] = rank;
  return slot;
}

/* The message is kept, since each member's thread reports the failure as its own error. */
static void end_round(shared_launch *shared, status result) {
  if (result != OK) snprintf(shared->message, sizeof shared->message, "%s", error_message());
  shared->failure = result;

  for (uint32_t slot = 0; slot < shared->members; slot++) shared->launches[slot].arena = NULL;
  shared->present = 0;
  shared->round++;
  pthread_cond_broadcast(&shared->launched);
}

static status time_out(const shared_launch *shared, const launch *own) {
  uint32_t absent = 0;
  while (shared->launches[absent].arena) absent++;
  return FAIL(ERROR_TIMEOUT,
              "timed out after %g s: rank %u has not made the call, and the ranks of its GPU share one launch",
              (double)own->timeout_ns / 1e9, shared->ranks[absent]);
}

/* An abort signals no condition variable, so the wait wakes up to look for one. That word publishes no other data, so
 * its load is relaxed. */
static void await_round(shared_launch *shared, const launch *own) {
  uint64_t round = shared->round;
  uint64_t since = clock_ns();

  while (shared->round == round) {
    uint64_t now = clock_ns();
    if (report_abort_word(own->report))
      end_round(shared, FAIL(ERROR_ABORTED, "the communicator was aborted"));
    else if (now - since > own->timeout_ns)
      end_round(shared, time_out(shared, own));
    else
      wait_until(&shared->launched, &shared->lock, now + ABORT_CHECK_NS);
  }
}

static status launch_all(const shared_launch *shared) {
  joint_launch joint = {.kernel = shared->kernel,
                        .launches = shared->launches,
                        .streams = shared->streams,
                        .device_copy = shared->device_copy,
                        .count = shared->members};
  return shared->gpu->backend->launch_jointly(shared->gpu, &joint);
}

static void join_round(shared_launch *shared, uint32_t slot, const kernel_launch *chosen, void *stream) {
  const launch *own = chosen->parameter;
  shared->launches[slot] = *own;
  shared->streams[slot] = stream;
  if (shared->present == 0)
    shared->kernel = *chosen;
  else
    kernel_merge(&shared->kernel, chosen);
  shared->present++;

  if (shared->present == shared->members)
    end_round(shared, launch_all(shared));
  else
    await_round(shared, own);
}

status shared_launch_join(shared_launch *shared, uint32_t slot, const kernel_launch *chosen, void *stream) {
  if (shared->gpu->backend->is_capturing(shared->gpu, stream))
    return FAIL(ERROR_UNAVAILABLE,
                "%u ranks on one GPU share a launch, which a graph cannot capture; up to half of "
                "CUDA_DEVICE_MAX_CONNECTIONS (at most 32) have their own",
                shared->members);

  pthread_mutex_lock(&shared->lock);
  if (shared->failure == OK) join_round(shared, slot, chosen, stream);
  status result = shared->failure == OK ? OK : FAIL(shared->failure, "%s", shared->message);
  pthread_mutex_unlock(&shared->lock);
  return result;
}
