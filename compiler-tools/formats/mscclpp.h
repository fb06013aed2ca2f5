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
  uint32_t outgoing, incoming; /* the counters that its signals and its waits use */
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
  uint32_t first_semaphore, semaphores; /* a range of the plan's counters */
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
  TRAIT_PACKETS = 4,  /* some operand holds packets */
  TRAIT_SIGNALS = 8,  /* each transfer is followed by a signal */
  TRAIT_FLUSHES = 16, /* and then by a flush */
  TRAIT_RELAXED = 32,
  TRAIT_SEMAPHORE = 64,     /* it signals or waits within its rank, and not on a channel */
  TRAIT_QUEUED = 128,       /* on a port channel */
  TRAIT_SWITCH_LOAD = 256,  /* the switch makes the sum */
  TRAIT_SWITCH_STORE = 512, /* the switch makes the copies */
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
  plan header;          /* all but the steps */
  bool is_ll;           /* its protocol is LL, so its scratch chunks count packets */
  bool scratch_is_ring; /* it has reuse_resources */
  uint64_t alignment;   /* the bytes in whose multiples a group of blocks slices its operands */
  bool combiner_stated; /* an op has fixed the header's operator */
  rank_tables *ranks;
  map counters, switch_groups;
  VECTOR(op) ops;
  VECTOR(sized_operand) operands;
  VECTOR(op_target) targets;
} mscclpp_file;

/* Reads a rank's channels, remote buffers and semaphores. */
status mscclpp_read_rank_tables(mscclpp_file *file, const node *gpu);
/* Once all ranks' tables are read, reports the switch groups whose members disagree. */
void mscclpp_match_switches(const mscclpp_file *file);
/* Reads which of its rank's channels and remote buffers a thread block uses. */
status mscclpp_read_block_tables(mscclpp_file *file, const node *block, block_tables *tables);
/* Finds or adds the counter of a barrier op. */
status mscclpp_barrier_counter(mscclpp_file *file, const node *barrier, uint32_t *counter_index);

/* Appends a thread block's ops, with their operands and targets, to the file's. */
status mscclpp_read_ops(mscclpp_file *file, const block_tables *tables, const node *block);

typedef struct {
  uint64_t chunk_bytes;
  uint64_t ring_bytes; /* unless 0, pipeline windows in scratch wrap after so many */
} chunk_size;

/* The least size at which all slices are even and each pipeline makes at least three passes. */
status mscclpp_even_size(const mscclpp_file *file, chunk_size *size);
/* Builds a plan that owns all its memory. */
status mscclpp_expand(const mscclpp_file *file, chunk_size size, plan *plan);

#endif
