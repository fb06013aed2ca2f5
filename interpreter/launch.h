/* What an interpreter is given: work items, which all its blocks run one after another, and then transfers. */
#ifndef WEFT_INTERPRETER_LAUNCH_H
#define WEFT_INTERPRETER_LAUNCH_H

#include "interpreter/bytecode.h"
#include "interpreter/control.h"
#include "interpreter/flat.h"
#include "interpreter/trace.h"

/* A call whose code touches the buffers of peers begins with an entry from every rank to every rank. A rank that can
 * offer its buffers says how they lie, and waits for all others. If they differ, it runs the next item instead, which
 * goes through scratch. A rank that cannot offer them only says so, and starts on that item at once. */
typedef enum { GREETING_NONE, GREETING_STAGED, GREETING_OUT_OF_PLACE, GREETING_IN_PLACE, GREETINGS } greeting_kind;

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
  uint32_t divisor;    /* of an integer average, or 0 */
  uint32_t partner;    /* in a transfer, the rank that any other in the code stands for; else NONE */
  uint16_t rank;       /* as the code numbers them */
  uint8_t type, reduction, greeting;
  bool scales, has_fallback, is_simple;
} work_item;

/* An item is simple if this changes nothing. The compiler of a kernel learns from it what decoding can leave out. */
SHARED_INLINE void simplify_item(work_item *item) {
  item->replicas = item->chunk_cells = 1;
  item->chunk_bytes = item->slice_bytes = item->share_bytes = max_u32((uint32_t)item->chunk_bytes, VECTOR_BYTES);
  item->segment_bytes = (uint32_t)item->segment_bytes;
  item->half_bytes = (uint32_t)item->half_bytes;
  item->packet_bytes = (uint32_t)item->packet_bytes;
  item->divisor = 0;
  item->scales = false;
}

/* A send or a receive. */
typedef struct {
  char *buffer;
  uint64_t bytes;
  const code_word *code;
  uint32_t next; /* the next one with the same peer and direction, or NONE */
  uint16_t peer, signature;
  uint8_t words, strands;
  bool sends, proxied;
  uint32_t list; /* of its rows in the launch's table, or NONE */
} transfer;

enum { LAUNCH_ITEMS = 6 };

typedef struct launch {
  const struct launch *crowd; /* unless NULL, several ranks share a GPU launch, and row y of its grid plays crowd[y] */
  char *arena;
  char *const *arenas; /* of all ranks, as this rank sees them; for a rank on another host, its own again */
  host_report *report;
  proxy_fifo *fifo; /* NULL where the rank maps all arenas */
  uint64_t half_bytes, packet_bytes;
  uint64_t timeout_ns;
  uint64_t serial, passes, requests; /* for the proxy; a captured launch has no serial number */
  uint32_t rank, ranks;
  bool is_flat, is_brief; /* which kernel a GPU can run it in */
  bool ends_with_passes;  /* it has no transfers and no fallback, so `passes` is exact */
  uint32_t most_blocks;   /* of any launch of this rank */
  uint32_t channel_half, channel_bytes, pair_strands;
  uint32_t item_count;
  uint32_t widest_move; /* in bytes of one block, of which those of packets count twice */
  uint32_t longest_lane;
  uint32_t heads, strands;  /* the first so many transfers each start a list; and the most strands that any has */
  const work_item *spilled; /* the items and then the transfers; NULL if they fit in `items` */

  union {
    work_item items[LAUNCH_ITEMS];
    struct {
      work_item item, fallback;
      flat_call call;
    } flat;
  };

  /* On the GPU, only the extended kernel reads these. */
  trace_ring *trace; /* one for each block, or NULL */
  row_move rows;     /* done first. Transfers with a list share its table, type and length of rows. */
} launch;

SHARED_INLINE bool is_extended(const launch *l) { return l->trace || l->rows.row_bytes; }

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
  entry.signature += item->greeting;
  return entry;
}

typedef enum { ENTRY_AGREES, ENTRY_DECLINES, ENTRY_DISAGREES } entry_verdict;

SHARED_INLINE entry_verdict judge_entry(const work_item *item, uint64_t signature) {
  uint64_t greeting = signature - item->own.signature;
  if (greeting == item->greeting) return ENTRY_AGREES;
  return greeting < GREETINGS && item->has_fallback ? ENTRY_DECLINES : ENTRY_DISAGREES;
}

#endif
