/* What the library's own clients, such as the exchange, the NCCL layer and the command, may do with a communicator
 * beyond weft.h. Its struct is private to this folder. */
#ifndef WEFT_RUNTIME_COMM_COMM_H
#define WEFT_RUNTIME_COMM_COMM_H

#include "runtime/base/cancellation.h"
#include "runtime/base/names.h"
#include "runtime/comm/options.h"
#include "runtime/enqueue/operator_launch.h"
#include "runtime/enqueue/rows_launch.h"
#include "runtime/memory/registry.h"
#include "runtime/select/selector.h"

/* Makes the id of a set-up at HOST:PORT, which is the same on all ranks. `what` names the text in an error. */
status comm_fixed_id(const char *what, const char *address, weft_unique_id *id);

/* Makes an id for growing a communicator. It expires by that one's timeout. */
status comm_make_id(const weft_comm *comm, weft_unique_id *id);

/* Frees what stands behind an id that no set-up will use, in whichever process made it. */
void comm_release_id(const weft_unique_id *id);

/* A rank's wish in a split. It is sent to the other ranks as it is. */
typedef struct {
  int color, key;
  int has_color; /* 0 for a rank that wants no communicator. Otherwise any color names a group */
} split_choice;

/* These are weft_comm_create, weft_comm_split, weft_comm_shrink and weft_comm_grow, with a way to end their waits.
 * After a split or a growth that has been ended so, the parent may refuse to do either again. */
status comm_create(const weft_unique_id *id, int rank, int ranks, const weft_comm_options *options, cancellation cancel,
                   weft_comm **comm);
status comm_split(weft_comm *parent, split_choice own, const weft_comm_options *options, cancellation cancel,
                  weft_comm **comm);
status comm_shrink(weft_comm *parent, const int *excluded, int count, const weft_comm_options *options,
                   cancellation cancel, weft_comm **comm);
status comm_grow(weft_comm *parent, const weft_unique_id *id, int ranks, const weft_comm_options *options,
                 cancellation cancel, weft_comm **comm);

uint32_t comm_rank(const weft_comm *comm);
uint32_t comm_ranks(const weft_comm *comm);
device *comm_device(const weft_comm *comm);
const peer_table *comm_peers(const weft_comm *comm);
registry *comm_registry(weft_comm *comm);
selector *comm_selector(const weft_comm *comm);
/* Whether the ranks of its GPU meet on the host for each launch, so that a call returns only once all have made it. */
bool comm_shares_launch(const weft_comm *comm);

/* An all-gather of host memory. All ranks call it, each from the thread that makes its calls. */
status comm_allgather(weft_comm *comm, const void *own, void *all, size_t size);
/* All ranks call it likewise. It leaves `holds` true only if it is true on all. */
status comm_agree(weft_comm *comm, bool *holds);

/* All ranks call it likewise, each with the result of a step. If that has failed on any it fails on all, and the others
 * are told that the rank "could not", and then `deed`. Ranks with different deeds have made different calls. */
status comm_meet(weft_comm *comm, const char *deed, status own_result);

typedef struct {
  uint32_t rank; /* NONE if there is no such rank */
  uint64_t fingerprint;
} differing_rank;

/* All ranks call it. It finds the lowest rank whose fingerprint is not this rank's. */
status comm_compare_fingerprints(weft_comm *comm, uint64_t own, differing_rank *found);

/* The error that has stuck to the communicator, if any, with its message. */
status comm_check(weft_comm *comm);
/* Makes a failure stick, and unless it is a timeout ends the waits of the other ranks. */
status comm_break(weft_comm *comm, status failure);
/* Refuses a stream on which this rank cannot make calls, and any while it is suspended. */
status comm_check_stream(const weft_comm *comm, void *stream);

status comm_run_rows(weft_comm *comm, const rows_launch *rows, void *stream);
status comm_run_operator(weft_comm *comm, const operator_launch *wanted, void *stream);

/* Whether it has ever made a window. */
bool comm_has_made_window(const weft_comm *comm);
/* As weft_window_destroy, but the peers unmap the memory only at the registry's next sweep. */
void comm_retire_window(weft_window *window);

/* Writes out what has been traced so far, and says whether any of it could not be. */
status comm_flush_trace(weft_comm *comm);

/* The rest is for benchmarks and tests. */

/* From now on calls use this protocol, or with PROTOCOLS choose again. All ranks must do the same, between calls. */
void comm_use_protocol(weft_comm *comm, protocol how);
/* From now on this rank takes only the rows of the kernel table whose bit is set, and those that it cannot do
 * without. */
void comm_allow_kernels(weft_comm *comm, uint32_t rows);
/* How many of this rank's launches on a GPU have taken a row. */
uint64_t comm_kernel_launches(const weft_comm *comm, uint32_t kernel);
uint32_t comm_last_launch_blocks(const weft_comm *comm);

/* Rank 0 of a communicator that need not exist. Each rank has the blocks of one that has its device to itself, and the
 * ranks of a host are consecutive and in one process. */
typedef struct {
  weft_comm_options options;
  selector selector;
  peer_table peers;
  device *device;
} comm_preview;

/* The preview must have its options and an open selector, which this fits. Close it whatever the status. */
status comm_preview_open(comm_preview *preview, uint32_t ranks, uint32_t host_ranks);
void comm_preview_close(comm_preview *preview);
/* Does what a first call does before it launches: chooses the plan, generates, compiles and verifies it, uploads the
 * rank's code and cuts the call into slices. The call needs no buffers. */
status comm_preview_compile(comm_preview *preview, const weft_call *call, placement where);

#endif
