/* The stages of the MSCCL++ JSON reader: tables, then ops with their operands resolved, then steps.
 * Which steps an op gives depends on the size of a chunk, so the ops are kept and can be expanded at several sizes. */
#ifndef WEFT_FORMATS_MSCCLPP_H
#define WEFT_FORMATS_MSCCLPP_H

#include "compiler-tools/formats/json.h"
#include "compiler-tools/ir/plan.h"
#include "support/map.h"

typedef enum { CHANNEL_MEMORY, CHANNEL_PORT, CHANNEL_SWITCH, CHANNEL_TYPES } channel_type;

extern const char *const mscclpp_channel_names[CHANNEL_TYPES];
extern const char *const mscclpp_buffer_names[3];

typedef struct {
  uint32_t peer;
  uint32_t outgoing, incoming; /* counters */
  uint32_t queue;              /* of a port channel */
  buffer_kind buffer;          /* of a switch channel, with its members in rank order */
  index_vector members;
} channel;

typedef struct {
  uint32_t rank;
  buffer_kind buffer;
  bool reached_by[CHANNEL_TYPES];
} remote_buffer;

typedef struct {
  VECTOR(channel) channels[CHANNEL_TYPES];
  VECTOR(remote_buffer) remote_buffers;
  uint32_t first_semaphore, semaphores; /* counters */
  place place;
} rank_tables;

/* Indices into the rank's tables. */
typedef struct {
  uint32_t rank, lane;
  index_vector channels[CHANNEL_TYPES], remote_buffers[CHANNEL_TYPES];
} block_tables;

typedef enum { OP_DATA, OP_SIGNAL, OP_WAIT, OP_FLUSH, OP_NOP, OP_BARRIER, OP_PIPELINE } op_kind;

enum {
  TRAIT_PAIRWISE = 1, /* source k goes to destination k */
  TRAIT_REDUCES = 2,
  TRAIT_PACKETS = 4,
  TRAIT_SIGNALS = 8,
  TRAIT_FLUSHES = 16,
  TRAIT_RELAXED = 32,
  TRAIT_SEMAPHORE = 64,
  TRAIT_QUEUED = 128, /* on a port channel */
  TRAIT_SWITCH_LOAD = 256,
};

typedef struct {
  operand start; /* counts whole chunks */
  uint32_t chunks;
} sized_operand;

/* One channel, semaphore or barrier of an op. */
typedef struct {
  uint32_t counter, queue;
} op_target;

typedef struct {
  op_kind kind;
  unsigned traits;
  place place;
  uint32_t lane;
  uint32_t first_operand, sources, destinations;
  uint32_t first_target, targets;
  uint32_t chunks;        /* of the first operand, or those that a pipeline covers */
  uint32_t slice, slices; /* its share in a group of blocks */
  uint64_t window_bytes;  /* of a pipeline, whose `inner` ops follow it */
  uint32_t inner;
} op;

typedef struct {
  arena memory;
  diagnostics *out;
  plan header; /* all but the steps */
  bool is_ll, scratch_is_ring;
  uint64_t alignment;
  bool combiner_stated;
  rank_tables *ranks;
  map counters, switch_groups;
  VECTOR(op) ops;
  VECTOR(sized_operand) operands;
  VECTOR(op_target) targets;
} mscclpp_file;

status mscclpp_read_rank_tables(mscclpp_file *f, const node *gpu);
void mscclpp_match_switches(const mscclpp_file *f);
status mscclpp_read_block_tables(mscclpp_file *f, const node *block, block_tables *tables);
status mscclpp_barrier_counter(mscclpp_file *f, const node *barrier, uint32_t *counter_index);

status mscclpp_read_ops(mscclpp_file *f, const block_tables *tables, const node *block);

typedef struct {
  uint64_t chunk_bytes;
  uint64_t ring_bytes; /* unless 0, pipeline windows in scratch wrap after so many */
} chunk_size;

/* The least size at which all slices are even and each pipeline makes at least three passes. */
status mscclpp_even_size(const mscclpp_file *f, chunk_size *size);
/* Builds a plan that owns all its memory. */
status mscclpp_expand(const mscclpp_file *f, chunk_size size, plan *p);

#endif
