/* Turns a rank's calls into launches. Only the thread that makes the calls uses it.
 *
 * A call is checked and added to the launch builder: a collective by its shape, as work items, and a send or receive as
 * a p2p op. Then the kernel table chooses a kernel, and the back end starts it. A refused call launches nothing. */
#ifndef WEFT_RUNTIME_ENQUEUE_ENQUEUER_H
#define WEFT_RUNTIME_ENQUEUE_ENQUEUER_H

#include "runtime/enqueue/operator_launch.h"
#include "runtime/enqueue/p2p.h"
#include "runtime/enqueue/plan_reaper.h"
#include "runtime/enqueue/work_lists.h"

typedef struct {
  enqueue_context context;
  launch_builder builder;
  work_lists work_lists;
  p2p_programs p2p_programs;
  plan_reaper reaper;
  bool needs_own_stream; /* other ranks of the process launch on its GPU */

  kernel_cache *kernels;
  uint32_t allowed_kernels;              /* a bit for each row of the kernel table */
  uint64_t kernel_launches[MAX_KERNELS]; /* on a GPU, by row */
  kernel_launch last_launch;

  shape_cache shapes;
} enqueuer;

/* Close it whatever the status. Closing accepts a zeroed one. */
status enqueuer_open(enqueuer *self, const enqueue_context *context);
void enqueuer_close(enqueuer *self);

/* Refuses a stream on which this rank's launches could never run beside its peers'. */
status enqueuer_check_stream(const enqueuer *self, void *stream);

/* Runs the calls in one launch. */
status enqueuer_run(enqueuer *self, const weft_call *calls, size_t count, void *stream);
/* For these two, the caller has checked the stream. */
status enqueuer_run_rows(enqueuer *self, const rows_launch *rows, void *stream);
status enqueuer_run_operator(enqueuer *self, const operator_launch *wanted, void *stream);
/* Compiles, uploads and connects what a call needs, and launches nothing. */
status enqueuer_prepare(enqueuer *self, const weft_call *call);
/* Compiles and uploads what the calls need, and gives the model's time for their launch. */
status enqueuer_estimate(enqueuer *self, const weft_call *calls, size_t count, double *microseconds);

#endif
