#include "cli/harness/job.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/comm/launched.h"

void job_prepare_process(void) { setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0); }

static status adopt(job *j, weft_comm **comms, uint32_t count) {
  if (!(j->at = calloc(count, sizeof *j->at))) {
    for (uint32_t i = 0; i < count; i++) weft_comm_destroy(comms[i]);
    return FAIL(ERROR_MEMORY, "out of memory for %u ranks", count);
  }
  j->local_ranks = count;
  for (uint32_t i = 0; i < count; i++)
    j->at[i] = (job_rank){.job = j, .rank = comm_rank(comms[i]), .comm = comms[i], .device = comm_device(comms[i])};
  for (job_rank *r = j->at; r < j->at + count; r++) TRY(r->device->backend->stream_create(r->device, &r->stream));
  return OK;
}

status job_start(job *j, uint32_t ranks, const weft_comm_options *options) {
  weft_comm *comms[MAX_RANKS];
  *j = (job){.ranks = ranks, .lock = PTHREAD_MUTEX_INITIALIZER};
  TRY((status)weft_comm_create_local((int)ranks, options, comms));
  return adopt(j, comms, ranks);
}

status job_join(job *j, const weft_unique_id *id, uint32_t rank, uint32_t ranks, const weft_comm_options *options) {
  weft_comm *comm;
  *j = (job){.ranks = ranks, .lock = PTHREAD_MUTEX_INITIALIZER};
  TRY((status)weft_comm_create(id, (int)rank, (int)ranks, options, &comm));
  return adopt(j, &comm, 1);
}

status job_join_launched(job *j, const weft_comm_options *options) {
  weft_comm *comm;
  uint32_t rank;
  *j = (job){.lock = PTHREAD_MUTEX_INITIALIZER};
  TRY(launched_place(&rank, &j->ranks));
  TRY((status)weft_comm_create_launched(options, &comm));
  return adopt(j, &comm, 1);
}

static void release_memory(job_rank *r) {
  if (r->mirror != r->memory) free(r->mirror);
  if (r->registered)
    weft_mem_free(r->comm, r->memory);
  else
    r->device->backend->release(r->device, r->memory, r->size);
  r->memory = r->mirror = NULL;
  r->size = 0;
}

void job_register(job *j, uint32_t every) {
  for (job_rank *r = j->at; r < j->at + j->local_ranks; r++) {
    bool wanted = every && r->rank % every == 0;
    if (wanted != r->registered) release_memory(r);
    r->registered = wanted;
  }
}

void job_use_protocol(job *j, protocol how) {
  for (job_rank *r = j->at; r < j->at + j->local_ranks; r++) comm_use_protocol(r->comm, how);
}

void job_end(job *j) {
  for (uint32_t rank = 0; rank < j->local_ranks; rank++) {
    job_rank *r = &j->at[rank];
    release_memory(r);
    r->device->backend->stream_destroy(r->device, r->stream);
    weft_comm_destroy(r->comm);
  }
  free(j->at);
  *j = (job){0};
}

status job_reserve(job *j, size_t size) {
  for (job_rank *r = j->at; r < j->at + j->local_ranks; r++) {
    if (r->size >= size) continue;
    release_memory(r);
    TRY(r->registered ? (status)weft_mem_alloc(r->comm, size, (void **)&r->memory)
                      : r->device->backend->allocate_uninitialized(r->device, size, (void **)&r->memory));
    r->size = size;
    r->mirror = r->device->backend->is_asynchronous ? malloc(size) : r->memory;
    if (!r->mirror) return FAIL(ERROR_MEMORY, "out of memory for %zu bytes", size);
  }
  return OK;
}

/* A timeout reaches the others by itself, and says more than an abort would. */
static void note_failure(job *j, weft_comm *comm, status failure) {
  pthread_mutex_lock(&j->lock);
  if (j->failure == OK) {
    j->failure = failure;
    snprintf(j->message, sizeof j->message, "%s", error_message());
  }
  pthread_mutex_unlock(&j->lock);
  if (failure != ERROR_TIMEOUT) weft_comm_abort(comm);
}

typedef struct {
  pthread_t thread;
  job_rank *rank;
  rank_task task;
  void *context;
} rank_thread;

static void *play(void *argument) {
  rank_thread *t = argument;
  device *d = t->rank->device;
  status result = d->backend->make_current ? d->backend->make_current(d) : OK;
  if (result == OK) result = t->task(t->rank, t->context);
  if (result != OK) note_failure(t->rank->job, t->rank->comm, result);
  return NULL;
}

status job_each(job *j, rank_task task, void *context) {
  rank_thread threads[MAX_RANKS];
  uint32_t started = 0;
  for (; started < j->local_ranks; started++) {
    threads[started] = (rank_thread){.rank = &j->at[started], .task = task, .context = context};
    int error = pthread_create(&threads[started].thread, NULL, play, &threads[started]);
    if (!error) continue;
    note_failure(j, j->at[started].comm,
                 FAIL(ERROR_SYSTEM, "cannot start a thread for rank %u: %s", started, strerror(error)));
    break;
  }
  for (uint32_t rank = 0; rank < started; rank++) pthread_join(threads[rank].thread, NULL);
  return j->failure == OK ? OK : FAIL(j->failure, "%s", j->message);
}

status job_gather(job_rank *self, const void *own, void *all, size_t size) {
  return comm_allgather(self->comm, own, all, size);
}

status job_meet(job_rank *self) {
  char all[MAX_RANKS];
  return job_gather(self, "", all, 1);
}

status job_finish_calls(job_rank *self) {
  TRY(self->device->backend->stream_synchronize(self->device, self->stream));
  return comm_check(self->comm);
}
