#include "runtime/device/shared_launch.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/arena.h"
#include "support/clock.h"

struct shared_launch {
  arena memory;
  device *device;
  pthread_mutex_t lock;
  pthread_cond_t launched;
  uint32_t members, seated, present, blocks;
  uint64_t round;
  uint32_t *ranks;
  launch *launches, *device_copy; /* a launch without an arena is an empty seat */
  void **streams;
  status failure; /* sticks */
  char message[ERROR_MESSAGE_BYTES];
};

static status allocate_seats(shared_launch *c) {
  TRY(ARENA_NEW(&c->memory, c->ranks, c->members));
  TRY(ARENA_NEW(&c->memory, c->launches, c->members));
  TRY(ARENA_NEW(&c->memory, c->streams, c->members));
  return c->device->backend->allocate(c->device, c->members * sizeof(launch), (void **)&c->device_copy);
}

status shared_launch_create(device *d, uint32_t members, shared_launch **result) {
  shared_launch *c = *result = malloc(sizeof *c);
  if (!c) return FAIL(ERROR_MEMORY, "out of memory for a shared launch");
  *c = (shared_launch){
      .device = d, .lock = PTHREAD_MUTEX_INITIALIZER, .launched = PTHREAD_COND_INITIALIZER, .members = members};
  return allocate_seats(c);
}

void shared_launch_destroy(shared_launch *c) {
  if (!c) return;
  c->device->backend->release(c->device, c->device_copy, c->members * sizeof(launch));
  arena_free(&c->memory);
  free(c);
}

uint32_t shared_launch_add_rank(shared_launch *c, uint32_t rank) {
  c->ranks[c->seated] = rank;
  return c->seated++;
}

static void end_round(shared_launch *c, status result) {
  if (result != OK) snprintf(c->message, sizeof c->message, "%s", error_message());
  c->failure = result;
  for (uint32_t slot = 0; slot < c->members; slot++) c->launches[slot].arena = NULL;
  c->present = c->blocks = 0;
  c->round++;
  pthread_cond_broadcast(&c->launched);
}

static status time_out(const shared_launch *c, const launch *l) {
  uint32_t slot = 0;
  while (c->launches[slot].arena) slot++;
  return FAIL(ERROR_TIMEOUT,
              "timed out after %g s: rank %u has not made the call, and the ranks of its GPU share one launch",
              (double)l->timeout_ns / 1e9, c->ranks[slot]);
}

static void await_round(shared_launch *c, const launch *l) {
  enum { ABORT_CHECK_NS = 10000000 };
  for (uint64_t round = c->round, since = clock_ns(); c->round == round;) {
    uint64_t now = clock_ns();
    if (__atomic_load_n(&l->report->abort, __ATOMIC_RELAXED))
      end_round(c, FAIL(ERROR_ABORTED, "the communicator was aborted"));
    else if (now - since > l->timeout_ns)
      end_round(c, time_out(c, l));
    else
      wait_until(&c->launched, &c->lock, now + ABORT_CHECK_NS);
  }
}

status shared_launch_join(shared_launch *c, uint32_t slot, const launch *l, uint32_t blocks, void *stream) {
  const backend *b = c->device->backend;
  if (b->is_capturing(c->device, stream))
    return FAIL(ERROR_UNAVAILABLE,
                "%u ranks on one GPU share a launch, which a graph cannot capture; up to half of "
                "CUDA_DEVICE_MAX_CONNECTIONS (at most 32) have their own",
                c->members);
  pthread_mutex_lock(&c->lock);
  if (c->failure == OK) {
    c->launches[slot] = *l;
    c->streams[slot] = stream;
    c->blocks = max_u32(c->blocks, blocks);
    if (++c->present == c->members)
      end_round(c, b->launch_jointly(c->device, &(joint_launch){c->launches, c->streams, c->device_copy, c->members},
                                     c->blocks));
    else
      await_round(c, l);
  }
  status result = c->failure == OK ? OK : FAIL(c->failure, "%s", c->message);
  pthread_mutex_unlock(&c->lock);
  return result;
}
