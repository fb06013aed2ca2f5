/* The work of one launch, while it is put together from calls, and what a rank remembers of earlier calls. */
#ifndef WEFT_RUNTIME_CALLS_BATCH_H
#define WEFT_RUNTIME_CALLS_BATCH_H

#include "runtime/buffers/registry.h"
#include "runtime/plan.h"

/* A program, cut to the size of a call. The item lacks only buffers and scalar; it has no lanes until it is made. */
typedef struct {
  work_item item;
  const rank_program *own;
  uint64_t passes;
} variant;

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
  variant direct[PLACEMENTS], staged[PLACEMENTS];
} call_shape;

enum { REMEMBERED_SHAPES = 64 };

typedef struct {
  const code_word *code;
  uint32_t words, requests;
} transfer_code;

typedef enum { TRANSFER_PACKETS, TRANSFER_BULK, TRANSFER_PROXIED, TRANSFER_KINDS } transfer_kind;

typedef struct {
  arena memory;
  void *const *stream; /* as for device_heap_upload */
  uint32_t blocks;
  VECTOR(work_item) items;    /* once complete, the transfers follow them */
  VECTOR(transfer) transfers; /* in the order of their calls */
  VECTOR(void *) leases;      /* that a graph must hold */

  call_shape *shapes;
  transfer_code transfer_codes[TRANSFER_KINDS][2];
  uint32_t *last_transfers; /* by direction and peer; all NONE between launches */
  void *spill;              /* device memory for the lists of eager launches */
  size_t spill_bytes;
} batch;

/* These check a call, and add it to the communicator's batch. */
status batch_add_collective(weft_comm *comm, const weft_call *call);
status batch_add_transfers(weft_comm *comm, const weft_call *call);
/* Sorts the transfers into lists, behind the items. */
status batch_finish_transfers(weft_comm *comm);

/* Makes one of a shape's variants, unless it is there. */
status variant_make(weft_comm *comm, const call_shape *shape, placement where, bool direct, variant *result);
/* Whether a call of this shape is best run on the buffers of peers. */
bool variant_can_be_direct(const weft_comm *comm, const call_shape *shape);

#endif
