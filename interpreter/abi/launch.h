/* What an interpreter is given: work items, which all its blocks run one after another, and then transfers. */
#ifndef WEFT_INTERPRETER_ABI_LAUNCH_H
#define WEFT_INTERPRETER_ABI_LAUNCH_H

#include "interpreter/abi/control.h"
#include "interpreter/abi/trace.h"
#include "interpreter/cuda/direct/parameter.h"
#include "interpreter/isa/bytecode.h"

/* A call whose code touches the buffers of peers begins with an entry from every rank to every rank. A rank that can
 * offer its buffers says how they lie, and waits for all others. If they differ, it runs the next item instead, which
 * goes through scratch. A rank that cannot offer them only says so, and starts on that item at once. */
typedef enum { ENTRY_NONE, ENTRY_STAGED, ENTRY_OUT_OF_PLACE, ENTRY_IN_PLACE, ENTRY_MODES } entry_mode;

/* Block b runs lane b % lanes, on share b / lanes of each slice. Such a replica has flags of its own, and meets only
 * the same replica of other ranks. */
typedef struct {
  const code_word *code; /* lane l starts at word l * lane_words */
  uint32_t lane_words, lanes;
  entry_record own;
  const uint64_t *shifts[2]; /* by rank, what it adds to the address of the input or output; NULL for nothing */
  uint64_t segment_bytes, chunk_bytes;
  uint64_t slice_bytes; /* of a chunk in one pass, and the distance between chunks of scratch */
  uint64_t share_bytes;
  uint64_t half_bytes, packet_bytes;
  uint32_t replicas, chunk_cells;
  uint32_t flag_slots; /* of one replica */
  uint32_t flag_bytes; /* of all */
  uint32_t program;    /* the caller's number for the code, for errors */
  reduction_epilogue epilogue;
  uint32_t partner; /* in a transfer, the rank that any other in the code stands for; else NONE */
  uint16_t rank;    /* as the code numbers them */
  uint8_t type, reduction, entry_mode;
  bool has_fallback, is_simple;
} work_item;

/* An item is simple if this changes nothing. The compiler of a kernel learns from it what decoding can leave out. */
SHARED_INLINE void simplify_item(work_item *item) {
  item->replicas = item->chunk_cells = 1;
  item->chunk_bytes = item->slice_bytes = item->share_bytes = max_u32((uint32_t)item->chunk_bytes, VECTOR_BYTES);
  item->segment_bytes = (uint32_t)item->segment_bytes;
  item->half_bytes = (uint32_t)item->half_bytes;
  item->packet_bytes = (uint32_t)item->packet_bytes;
  item->epilogue.divisor = 0;
  item->epilogue.scales = false;
}

/* A send or a receive. */
typedef struct {
  char *buffer;
  uint64_t bytes;
  const code_word *code;
  uint32_t next; /* the next one with the same peer and direction, or NONE */
  uint16_t peer, signature;
  uint8_t words, stripes;
  bool sends, proxied;
  uint32_t list; /* of its rows in the launch's table, or NONE */
} p2p_op;

enum { LAUNCH_ITEMS = 6 };

typedef struct launch {
  const struct launch
      *shared_launch; /* unless NULL, several ranks share a GPU launch, and row y of its grid plays crowd[y] */
  char *arena;
  char *const *arenas; /* of all ranks, as this rank sees them; for a rank on another host, its own again */
  host_report *report;
  proxy_fifo *fifo; /* NULL where the rank maps all arenas */
  uint64_t half_bytes, packet_bytes;
  uint64_t timeout_ns;
  uint64_t serial, passes, requests; /* for the proxy; a captured launch has no serial number */
  uint32_t rank, ranks;
  bool is_direct, is_single_pass; /* which kernel a GPU can run it in */
  bool ends_with_passes;          /* it has no transfers and no fallback, so `passes` is exact */
  uint8_t trace_detail;
  uint32_t max_blocks; /* of any launch of this rank */
  uint32_t channel_half, channel_bytes, pair_stripes;
  uint32_t item_count;
  uint32_t widest_move; /* in bytes of one block, of which those of packets count twice */
  uint32_t longest_lane;
  uint32_t p2p_lists, stripes; /* the first so many transfers each start a list; and the most stripes that any has */
  const work_item *work_list;  /* the items and then the transfers; NULL if they fit in `items` */

  union {
    work_item items[LAUNCH_ITEMS];
    struct {
      work_item item, fallback;
      direct_call call;
    } direct;
  };

  /* On the GPU, only the extended kernel reads these. */
  trace_ring *trace; /* one for each block, or NULL */
  row_move rows;     /* done first. Transfers with a list share its table, type and length of rows. */
} launch;

SHARED_INLINE bool is_indexed(const launch *l) { return l->trace || l->rows.row_bytes; }

/* A rank as a lane knows it. The buffers are known from its entry on. */
typedef struct {
  char *halves;
  char *input, *output;
  uint64_t scalar;
} peer_view;

SHARED_INLINE char *half_of(const work_item *item, char *halves, uint64_t pass) {
  return halves + pass % 2 * item->half_bytes;
}

SHARED_INLINE uint32_t real_rank(const work_item *item, uint32_t rank) {
  return item->partner == NONE ? rank : item->partner;
}

SHARED_INLINE entry_record entry_for(const work_item *item, uint32_t rank) {
  entry_record entry = item->own;
  if (item->shifts[0]) entry.input += item->shifts[0][rank];
  if (item->shifts[1]) entry.output += item->shifts[1][rank];
  entry.signature += item->entry_mode;
  return entry;
}

typedef enum { ENTRY_AGREES, ENTRY_DECLINES, ENTRY_DISAGREES } entry_verdict;

SHARED_INLINE entry_verdict judge_entry(const work_item *item, uint64_t signature) {
  uint64_t entry_mode = signature - item->own.signature;
  if (entry_mode == item->entry_mode) return ENTRY_AGREES;
  return entry_mode < ENTRY_MODES && item->has_fallback ? ENTRY_DECLINES : ENTRY_DISAGREES;
}

#endif
