/* The ranks of a run that this process plays, all as threads or just one, each with a communicator, a stream and memory
 * for its buffers. */
#ifndef WEFT_CLI_HARNESS_JOB_H
#define WEFT_CLI_HARNESS_JOB_H

#include "runtime/comm/comm.h"

typedef struct {
  struct job *job;
  uint32_t rank;
  weft_comm *comm;
  device *device;
  void *stream;
  char *memory; /* on the device */
  char *mirror; /* on the host; the same memory where the device is the CPU */
  size_t size;
  bool registered;
  void *guest; /* the rank's state in another library */
} job_rank;

typedef struct job {
  uint32_t ranks, local_ranks;
  job_rank *at;
  pthread_mutex_t lock;
  status failure;
  char message[ERROR_MESSAGE_BYTES];
} job;

/* Call before any other use of CUDA: it asks the driver for enough queues to run many threads' ranks side by side.
 * Processes must not, since under MPS they would use up the GPU's queues. */
void job_prepare_process(void);

/* End the job whatever the status. */
status job_start(job *j, uint32_t ranks, const weft_comm_options *options);
status job_join(job *j, const weft_unique_id *id, uint32_t rank, uint32_t ranks, const weft_comm_options *options);
status job_join_launched(job *j, const weft_comm_options *options);
void job_end(job *j);

/* From now on the memory of every so many ranks is registered: 0 for none, and 1 for all. */
void job_register(job *j, uint32_t every);
/* From now on calls use this protocol, or with PROTOCOLS choose again. */
void job_use_protocol(job *j, protocol how);
/* Gives every rank at least `size` bytes of memory, whose content is then undefined. No call may be running. */
status job_reserve(job *j, size_t size);

typedef status (*rank_task)(job_rank *self, void *context);

/* Runs a task on all ranks at once, and returns the first failure. A failure aborts the other ranks. */
status job_each(job *j, rank_task task, void *context);
/* Within a task: returns when all ranks have come, or one has failed. */
status job_meet(job_rank *self);
status job_gather(job_rank *self, const void *own, void *all, size_t size);
/* Within a task: waits for the rank's stream, and returns any error of its calls. */
status job_finish_calls(job_rank *self);

#endif
