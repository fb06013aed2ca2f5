/* The work of one launch, while it is put together from calls, and what a rank remembers of earlier calls. */
#ifndef WEFT_RUNTIME_ENQUEUE_LAUNCH_BUILDER_H
#define WEFT_RUNTIME_ENQUEUE_LAUNCH_BUILDER_H

#include "interpreter/table.h"
#include "runtime/health/recorder.h"
#include "runtime/memory/registry.h"
#include "runtime/plans/plan.h"

/* A program, cut to the size of a call. The item lacks only buffers and scalar; it has no lanes until it is made. */
typedef struct {
  work_item item;
  const rank_program *own;
  uint64_t passes;
} variant;

/* The ways to run a call in one placement. */
typedef struct {
  bool is_chosen;
  protocol protocol;
  bool exchanges_entries; /* it is faster on the buffers of peers */
  variant direct, staged;
} variant_pair;

/* All that follows from the arguments that ranks have in common. */
typedef struct {
  struct shape_key {
    const weft_plan *plan; /* as named by the call */
    uint64_t count;
    uint32_t collective, root, type, op;
    uint64_t fits;
  } key;
  const weft_plan *plan;
  uint64_t segment_bytes;
  uint64_t sizes[2], offsets_in_place[2]; /* of the input and output */
  protocol protocol;                      /* that the user or the tuning table names, or PROTOCOLS */
  call_record note;                       /* lacks only its entry */
  variant_pair variants[PLACEMENTS];
} call_shape;

enum { REMEMBERED_SHAPES = 64 };

typedef struct {
  const code_word *code;
  uint32_t words, requests;
} transfer_code;

typedef enum { TRANSFER_PACKETS, TRANSFER_BULK, TRANSFER_PROXIED, TRANSFER_KINDS } transfer_kind;

/* One that is copied into its item on the device, before the launch. */
typedef struct {
  uint32_t item, bytes;
  const void *from;
} device_scalar;

typedef struct {
  arena memory;
  void *const *stream; /* as for device_heap_upload */
  uint32_t blocks;
  VECTOR(work_item) items;   /* once complete, the transfers follow them */
  VECTOR(p2p_op) p2p_ops;    /* in the order of their calls */
  VECTOR(void *) graph_refs; /* that a graph must hold */
  VECTOR(call_record) notes; /* one for each collective and each transfer */
  VECTOR(device_scalar) scalars;
  bool keeps_notes; /* something reads them */

  VECTOR(item_facts) facts; /* by item */

  call_shape *shapes;
  kernel_cache *kernels;
  transfer_code transfer_codes[TRANSFER_KINDS][2];
  uint32_t *last_transfers; /* by direction and peer; all NONE between launches */
  void *spill;              /* device memory for the lists of eager launches */
  size_t spill_bytes;
} batch;

static inline status batch_add_note(batch *b, call_record note) {
  return b->keeps_notes ? VECTOR_PUSH(&b->memory, b->notes, note) : OK;
}

/* For when the selector has changed, and at the end. */
void batch_forget_shapes(batch *b);

/* Empties the communicator's batch. `stream` is as for device_heap_upload. */
void batch_begin(weft_comm *comm, void *const *stream);
status batch_check_stream(const weft_comm *comm, void *stream);
/* Launches it, unless it is empty. `calls` are what it was made of, as the hooks are to see them. */
status batch_launch(weft_comm *comm, const weft_call *calls, size_t count, void *stream);

/* These check a call, and add it to the batch. */
status batch_add_collective(weft_comm *comm, const weft_call *call);
status batch_add_transfers(weft_comm *comm, const weft_call *call);
/* A send or receive of the rows in a list of the launch's table; with NONE, of those at `buffer`. */
status batch_add_rows(weft_comm *comm, bool sends, uint32_t peer, char *buffer, uint32_t list, uint64_t rows);
/* Sorts the transfers into lists, behind the items. */
status batch_finish_transfers(weft_comm *comm);

/* Chooses the protocol, and makes one of the two variants. Each does nothing the second time. */
status variant_choose(weft_comm *comm, call_shape *shape, placement where);
status variant_make(weft_comm *comm, call_shape *shape, placement where, bool direct);

#endif
