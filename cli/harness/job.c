#include "cli/harness/job.h"

#include <stdlib.h>
#include <string.h>

void job_prepare_process(void) { setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0); }

status job_start(job *j, uint32_t ranks, const weft_comm_options *options) {
  weft_comm *comms[MOST_RANKS];
  *j = (job){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
  if (!(j->at = calloc(ranks, sizeof *j->at))) return FAIL(ERROR_MEMORY, "out of memory for %u ranks", ranks);
  TRY((status)weft_comm_create_local((int)ranks, options, comms));
  j->ranks = ranks;
  for (uint32_t rank = 0; rank < ranks; rank++)
    j->at[rank] = (job_rank){.job = j, .rank = rank, .comm = comms[rank], .device = comms[rank]->device};
  for (job_rank *r = j->at; r < j->at + ranks; r++) TRY(r->device->backend->stream_create(r->device, &r->stream));
  return OK;
}

static void release_memory(job_rank *r) {
  if (r->mirror != r->memory) free(r->mirror);
  r->device->backend->release(r->device, r->memory, r->size);
  r->memory = r->mirror = NULL;
  r->size = 0;
}

void job_end(job *j) {
  for (uint32_t rank = 0; rank < j->ranks; rank++) {
    job_rank *r = &j->at[rank];
    release_memory(r);
    r->device->backend->stream_destroy(r->device, r->stream);
    weft_comm_destroy(r->comm);
  }
  free(j->at);
  *j = (job){0};
}

status job_reserve(job *j, size_t size) {
  for (job_rank *r = j->at; r < j->at + j->ranks; r++) {
    if (r->size >= size) continue;
    release_memory(r);
    TRY(r->device->backend->allocate_raw(r->device, size, (void **)&r->memory));
    r->size = size;
    r->mirror = r->device->backend->is_asynchronous ? malloc(size) : r->memory;
    if (!r->mirror) return FAIL(ERROR_MEMORY, "out of memory for %zu bytes", size);
  }
  return OK;
}

static void note_failure(job *j, status failure) {
  pthread_mutex_lock(&j->lock);
  if (j->failure == OK) {
    j->failure = failure;
    snprintf(j->message, sizeof j->message, "%s", error_message());
  }
  pthread_cond_broadcast(&j->changed);
  pthread_mutex_unlock(&j->lock);
  weft_comm_abort(j->at[0].comm);
}

typedef struct {
  pthread_t thread;
  job_rank *rank;
  rank_task task;
  void *context;
} rank_thread;

static void *play(void *argument) {
  rank_thread *t = argument;
  status result = t->task(t->rank, t->context);
  if (result != OK) note_failure(t->rank->job, result);
  return NULL;
}

status job_each(job *j, rank_task task, void *context) {
  rank_thread threads[MOST_RANKS];
  uint32_t started = 0;
  for (; started < j->ranks; started++) {
    threads[started] = (rank_thread){.rank = &j->at[started], .task = task, .context = context};
    int error = pthread_create(&threads[started].thread, NULL, play, &threads[started]);
    if (!error) continue;
    note_failure(j, FAIL(ERROR_SYSTEM, "cannot start a thread for rank %u: %s", started, strerror(error)));
    break;
  }
  for (uint32_t rank = 0; rank < started; rank++) pthread_join(threads[rank].thread, NULL);
  return j->failure == OK ? OK : FAIL(j->failure, "%s", j->message);
}

status job_meet(job_rank *self) {
  job *j = self->job;
  pthread_mutex_lock(&j->lock);
  uint64_t meeting = j->meetings;
  if (++j->arrived == j->ranks) {
    j->arrived = 0;
    j->meetings++;
    pthread_cond_broadcast(&j->changed);
  }
  while (j->meetings == meeting && j->failure == OK) pthread_cond_wait(&j->changed, &j->lock);
  bool met = j->meetings != meeting;
  pthread_mutex_unlock(&j->lock);
  return met ? OK : FAIL(ERROR_ABORTED, "another rank failed");
}

status job_finish_calls(job_rank *self) {
  TRY(self->device->backend->stream_wait(self->device, self->stream));
  return comm_check(self->comm);
}
