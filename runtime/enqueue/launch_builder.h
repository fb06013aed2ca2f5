/* The work of one launch, while it is put together from calls. A builder is used again for each launch, and keeps its
 * memory, so that only a launch longer than any before allocates. */
#ifndef WEFT_RUNTIME_ENQUEUE_LAUNCH_BUILDER_H
#define WEFT_RUNTIME_ENQUEUE_LAUNCH_BUILDER_H

#include "interpreter/table.h"
#include "runtime/enqueue/context.h"

/* The scalar of a premultiplied sum that lies on the device. It is copied into its item there, before the launch. */
typedef struct {
  uint32_t item, bytes;
  const void *from;
} device_scalar;

/* A copy within the rank's own buffers, which follows the launch on its stream. */
typedef struct {
  void *to;
  const void *from;
  size_t bytes;
} final_copy;

/* A collective of a launch that has several calls. */
typedef struct {
  weft_call call; /* with the buffers that it runs on, and with any plan that a tuner has chosen */
  placement where;
  uint64_t bytes;        /* of its larger buffer, alike on all ranks */
  uint64_t requests;     /* to the proxy, when it runs alone */
  uint32_t item;         /* its first, when it runs alone */
  uint32_t last_overlap; /* the latest earlier collective whose buffers overlap its own, or NONE */
  bool may_be_member;    /* its program is optimised, so it has the same bits on any number of blocks */
  bool has_root, has_final_copy;

  bool needs_no_fallback; /* the group is fused only if all ranks offer its buffers, in the same placement */
  const region *regions[USER_BUFFERS]; /* their registrations, in that case */
} added_collective;

/* Memory of the rank's own that some call of such a launch uses. */
typedef struct {
  uintptr_t begin, end;
  uint32_t call; /* among the collectives, or P2P_CALLS */
  bool is_written;
} buffer_range;

#define P2P_CALLS NONE

typedef struct {
  arena memory;
  launch launch;       /* the part that describes the rank is filled in once */
  void *const *stream; /* as for device_heap_upload */
  uint32_t blocks;
  bool has_several_calls;

  VECTOR(work_item) items;  /* once the builder is finished, the sorted p2p ops and the turns follow the last */
  VECTOR(item_facts) facts; /* by item */
  VECTOR(p2p_op) p2p_ops;   /* in the order of their calls */
  VECTOR(added_collective) collectives; /* these three are empty unless it has several calls */
  VECTOR(buffer_range) ranges;
  VECTOR(group_turn) turns;
  VECTOR(device_scalar) scalars;
  VECTOR(final_copy) final_copies;
  VECTOR(call_record) records;          /* one for each collective and each p2p op */
  VECTOR(void *) graph_refs;            /* that a graph must hold if it captures the launch */
  VECTOR(program_id) freeable_programs; /* whose plans the user may free while the launch runs */
  rank_set remote_peers;                /* the ranks of other hosts that it sends to or receives from */

  uint32_t *list_tails; /* for sorting the p2p ops, by peer and direction; all NONE between launches */
} launch_builder;

/* Close it whatever the status. */
status launch_builder_open(launch_builder *builder, const enqueue_context *context);
void launch_builder_close(launch_builder *builder);

/* Empties the builder. */
static inline void launch_builder_begin(launch_builder *builder, void *const *stream) {
  builder->stream = stream;
  builder->blocks = 0;
  builder->has_several_calls = false;
  builder->items.count = 0;
  builder->facts.count = 0;
  builder->p2p_ops.count = 0;
  builder->collectives.count = 0;
  builder->ranges.count = 0;
  builder->turns.count = 0;
  builder->scalars.count = 0;
  builder->final_copies.count = 0;
  builder->records.count = 0;
  builder->graph_refs.count = 0;
  builder->freeable_programs.count = 0;
  if (builder->launch.fifo) builder->remote_peers = (rank_set){0};

  launch *next = &builder->launch;
  next->passes = 0;
  next->requests = 0;
  next->member_items = 0;
  next->p2p_follows_overlap = false;
  next->p2p_lists = 0;
  next->stripes = 0;
  next->row_operator = OPERATOR_NONE;
  next->rows.bytes = 0;
  next->rows.row_bytes = 0;
}

/* `requests` are those that the item makes to the proxy in all. `added` holds until the next item is added. */
static inline status launch_builder_add_item(launch_builder *builder, const work_item *item, const item_facts *facts,
                                             uint64_t requests, work_item **added) {
  TRY(VECTOR_PUSH(&builder->memory, builder->facts, *facts));
  TRY(VECTOR_RESERVE(&builder->memory, builder->items, 1));
  *added = &builder->items.at[builder->items.count++];
  **added = *item;

  builder->blocks = max_u32(builder->blocks, item->lanes * item->replicas);
  builder->launch.passes += facts->passes;
  builder->launch.requests += requests;
  return OK;
}

/* A proxy needs exact totals. An item and its fallback then have the same, so one of them is taken off again. */
static inline void launch_builder_discount(launch_builder *builder, const item_facts *facts, uint64_t requests) {
  builder->launch.passes -= facts->passes;
  builder->launch.requests -= requests;
}

status launch_builder_add_p2p_op(launch_builder *builder, const p2p_op *op, uint64_t requests);

/* Notes that a call uses some memory, if the launch has several calls. */
static inline status launch_builder_add_range(launch_builder *builder, uint32_t call, const void *begin, uint64_t bytes,
                                              bool is_written) {
  if (!builder->has_several_calls || !bytes) return OK;
  buffer_range range = {
      .begin = (uintptr_t)begin, .end = (uintptr_t)begin + bytes, .call = call, .is_written = is_written};
  return VECTOR_PUSH(&builder->memory, builder->ranges, range);
}

static inline status launch_builder_add_record(launch_builder *builder, call_record record) {
  return VECTOR_PUSH(&builder->memory, builder->records, record);
}

static inline work_item *launch_builder_last_item(const launch_builder *builder) {
  return &builder->items.at[builder->items.count - 1];
}

/* The part of launch_builder_finish that puts the p2p ops and the turns after the items. */
status launch_builder_append_lists(launch_builder *builder);

/* Completes the work list, which is the items, the p2p ops and the turns. It refuses p2p ops that could never end. */
static inline status launch_builder_finish(launch_builder *builder) {
  launch *next = &builder->launch;
  next->item_count = builder->items.count;
  next->p2p_op_count = builder->p2p_ops.count;
  next->turn_count = builder->turns.count;
  return next->p2p_op_count || next->turn_count ? launch_builder_append_lists(builder) : OK;
}

/* The room after the finished work list, for what a row of the kernel table decodes. Only a fused group has any. */
static inline size_t launch_builder_room_bytes(const launch_builder *builder) {
  enum { BYTES_PER_MEMBER = 2 << 10, BYTES_PER_BLOCK = 256, SPARE_BYTES = MAX_PARAMETER_BYTES };
  const launch *next = &builder->launch;
  if (!has_fused_group(next)) return 0;
  return (size_t)next->member_items * BYTES_PER_MEMBER + (size_t)next->max_blocks * BYTES_PER_BLOCK + SPARE_BYTES;
}

#endif
