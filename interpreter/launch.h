/* What an interpreter is given, and the memory that ranks share.
 *
 * A call runs in passes, each on one slice of every chunk. Passes are numbered from a communicator's first call on,
 * and take turns between the two halves of each rank's arena:
 *
 *     arena:  control | half 0 | half 1          half:  flags, packets | scratch
 *
 * Nobody touches a half in pass n before its owner has finished pass n - 2, and everyone is done with it when its
 * owner finishes pass n. That holds whichever plans follow each other, and however far a rank runs ahead.
 * The pass number lives in the arena, so a replayed graph counts on. */
#ifndef WEFT_INTERPRETER_LAUNCH_H
#define WEFT_INTERPRETER_LAUNCH_H

#include "interpreter/bytecode.h"
#include "kernels/types.h"

enum {
  MOST_BLOCKS = 256,
  MOST_RANKS = 1024,
  LAUNCH_ITEMS = 8,
  FIRST_PASS = 2,
  FLAG_PERIOD = 1 << 16, /* passes after which flags repeat; packet memory is cleared in between */
  CALL_HISTORY = 4,
  FIFO_SLOTS = 1024,
};

/* One peer's state, which that peer writes into every rank's control block. */
typedef struct {
  uint64_t opened;              /* it has finished all earlier passes, and has been called for this one */
  uint64_t calls[CALL_HISTORY]; /* call_stamp of its recent calls, by first pass */
} peer_state;

/* Offsets are into arenas. A request is complete in itself, since a replayed graph runs no host code. */
typedef struct {
  uint64_t from, to, size; /* with a size of 0, `from` is a word to store */
  uint32_t peer;
  uint32_t ticket; /* its number plus one, written last */
} proxy_request;

typedef struct {
  uint64_t issued;
  uint64_t apart[15]; /* keeps the two counts in separate cache lines */
  uint64_t completed;
  proxy_request slots[FIFO_SLOTS];
} proxy_fifo;

typedef struct {
  uint64_t next_pass[MOST_BLOCKS]; /* a copy for each block, so that a launch ends without a meeting */
  uint32_t arrivals[2];            /* blocks that have finished a pass, by half */
  uint64_t failed;                 /* this rank has written its report */
  uint64_t alarm;                  /* unless 0, the failure_kind and number of a rank that has failed */
  peer_state peers[MOST_RANKS];
  proxy_fifo fifo;
} control_block;

enum { CONTROL_BYTES = (sizeof(control_block) + 4095) / 4096 * 4096 };

typedef enum { FAILURE_NONE, FAILURE_TIMEOUT, FAILURE_ABORTED, FAILURE_MISMATCH, FAILURE_DIED } failure_kind;

/* In host memory. The interpreter fills in the rest before it sets `failure`. */
typedef struct {
  uint64_t abort; /* an alarm that the host raises */
  uint64_t failure;
  uint32_t program, step;
  uint32_t peer;   /* whom the step waited for, or who disagrees */
  uint32_t origin; /* the rank that failed first */
  uint32_t absent; /* a rank that has not made the call, or NONE */
} host_report;

typedef struct {
  const code_word *code; /* lane l starts at word l * lane_words */
  uint32_t lane_words, lanes;
  entry_record own;
  uint64_t segment_bytes, chunk_bytes;
  uint64_t slice_bytes; /* of a chunk in one pass, and the distance between chunks of scratch */
  uint32_t chunk_cells, flag_bytes;
  uint32_t program;     /* the caller's number for the code, for errors */
  uint32_t widest_move; /* in chunks, of which those of packets count twice */
  uint8_t type, reduction;
  bool scales, divides;
} work_item;

typedef struct launch {
  const struct launch *crowd; /* unless NULL, several ranks share a GPU launch, and row y of its grid plays crowd[y] */
  char *arena;
  char *const *arenas; /* of all ranks, as this rank sees them; for a rank on another host, its own again */
  host_report *report;
  uint64_t half_bytes, packet_bytes;
  uint64_t timeout_ns;
  uint64_t passes; /* of all items */
  uint32_t rank, ranks;
  uint32_t item_count;
  work_item items[LAUNCH_ITEMS];
} launch;

/* A rank as a lane knows it. The buffers are known from its entry record on. */
typedef struct {
  char *arena;
  char *input, *output;
  uint64_t scalar;
} peer_view;

/* Never 0. With the signature in it, data of a call that ranks disagree on is not taken for this call's. */
SHARED_INLINE uint32_t pass_flag(const work_item *item, uint64_t pass) {
  return ((uint32_t)item->own.signature | 1U) * FLAG_PERIOD + (uint32_t)(pass % FLAG_PERIOD);
}

/* Whether the half that has just become free, on opening this pass, is next used with flags that start over. */
SHARED_INLINE bool must_clear_on_opening(uint64_t pass) { return (pass + 1) % FLAG_PERIOD < 2; }

SHARED_INLINE uint64_t call_stamp(const work_item *item, uint64_t first_pass) {
  return pair_key((uint32_t)first_pass, (uint32_t)(item->own.signature >> 32));
}

SHARED_INLINE bool stamps_disagree(uint64_t a, uint64_t b) { return a != b && a >> 32 == b >> 32; }

SHARED_INLINE control_block *control_of(char *arena) { return (control_block *)arena; }

SHARED_INLINE char *half_of(const launch *l, char *arena, uint64_t pass) {
  return arena + CONTROL_BYTES + pass % 2 * l->half_bytes;
}

SHARED_INLINE char *slot_of(const launch *l, char *arena, uint64_t pass, uint32_t slot) {
  return half_of(l, arena, pass) + (uint64_t)slot * PACKET_BYTES;
}

#endif
