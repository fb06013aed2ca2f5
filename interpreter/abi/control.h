/* The memory that ranks share, and how it is passed from one use to the next.
 *
 * A call runs in passes, each on one slice of every chunk. Passes are numbered from a communicator's first call on,
 * and take turns between the two halves of each rank's arena:
 *
 *     arena:  control | half 0 | half 1 | channels          half:  flags, packets | scratch
 *
 * Nobody touches a half in pass n before its owner has finished pass n - 2, and everyone is done with it when its
 * owner finishes pass n. That holds whichever plans follow each other, and however far a rank runs ahead.
 * The pass number lives in the arena, so a replayed graph counts on. For the channels, see transfers.h. */
#ifndef WEFT_INTERPRETER_ABI_CONTROL_H
#define WEFT_INTERPRETER_ABI_CONTROL_H

#include "kernels/types.h"

enum {
  MAX_BLOCKS = 256,
  MAX_RANKS = 1024,
  FIRST_PASS = 2,
  FLAG_PERIOD = 1 << 16, /* passes after which flags repeat; packet memory is cleared in between */
  CALL_HISTORY = 4,
  FIFO_SLOTS = 1024,
  LINE_BYTES = 128,
};

typedef struct {
  uint64_t opened;              /* it has finished all earlier passes, and has been called for this one */
  uint64_t calls[CALL_HISTORY]; /* call_stamp of its recent calls, by first pass */
} rank_progress;

/* What a rank tells the others on entering a call that may touch its buffers. The addresses are the reader's. */
typedef struct {
  char *input, *output;
  uint64_t scalar, signature;
} entry_record;

enum { ENTRY_PACKETS = sizeof(entry_record) / PACKET_DATA_BYTES };

/* One peer's state, which only that peer writes, into every rank's control block. */
typedef struct {
  rank_progress progress;
  uint64_t padding[3];
  char entries[2][ENTRY_PACKETS * PACKET_BYTES]; /* by half; their flag is the low word of the pass */
} peer_state;

typedef struct {
  uint64_t next_pass[MAX_BLOCKS];  /* a copy for each block, so that a launch ends without a meeting */
  uint32_t arrivals[2];            /* blocks that have finished a pass, by half */
  uint64_t requests, requests_due; /* made to the proxy; and those of all launches that have begun */
  uint64_t failed;                 /* this rank has written its report */
  uint64_t failure_word;           /* unless 0, the failure_kind and number of a rank that has failed */
  uint64_t padding[11];
  peer_state peers[MAX_RANKS];
} control_block;

enum { CONTROL_BYTES = (sizeof(control_block) + 4095) / 4096 * 4096 };

typedef enum { FAILURE_NONE, FAILURE_TIMEOUT, FAILURE_ABORTED, FAILURE_MISMATCH, FAILURE_DIED } failure_kind;

/* Where a lane stands in a long wait. It is left as it is when the wait ends well. */
typedef struct {
  uint64_t where; /* the program and the step */
  uint64_t how;   /* the milliseconds waited, and then 16 bits each of peer and wait_state */
} wait_record;

typedef enum { WAIT_UNKNOWN, WAIT_ONGOING, WAIT_GAVE_UP } wait_state;

SHARED_INLINE uint64_t wait_status_word(wait_state kind, uint32_t peer, uint64_t waited_ns) {
  return pair_key((uint32_t)min_u64(waited_ns / 1000000, UINT32_MAX), peer << 16 | kind);
}

/* In host memory. The interpreter fills in the rest before it sets `failure`. */
typedef struct {
  uint64_t abort; /* an alarm that the host raises */
  uint64_t failure;
  uint32_t program, step; /* the program is NONE in a send or receive */
  uint32_t peer;          /* whom the step waited for, or who disagrees */
  uint32_t origin;        /* the rank that failed first */
  uint32_t absent;        /* a rank that has not made the call, or NONE */
  wait_record waits[MAX_BLOCKS];
} host_report;

/* Offsets are into arenas. A request is complete in itself, since a replayed graph runs no host code. */
typedef struct {
  uint64_t from, to, size; /* with a size of 0, `from` is a word to store */
  uint16_t peer;
  uint16_t is_credit; /* it may be dropped if the peer has left */
  uint32_t ticket;    /* its number plus one, written last */
} proxy_request;

/* In host memory: all that an interpreter and its proxy share. */
typedef struct {
  rank_progress progress;            /* the rank's own, for the proxy to pass on */
  uint64_t requests_due, passes_due; /* by the end of the latest launch that has begun */
  uint64_t begun;                    /* the serial number of the latest eager one, written after those two */
  uint64_t padding[8];
  uint64_t completed; /* requests */
  uint64_t more_padding[15];
  proxy_request slots[FIFO_SLOTS];
} proxy_fifo;

/* Never 0. With the signature in it, data of a call that ranks disagree on is not taken for this call's. */
SHARED_INLINE uint32_t pass_flag(uint64_t signature, uint64_t pass) {
  return ((uint32_t)signature | 1U) * FLAG_PERIOD + (uint32_t)(pass % FLAG_PERIOD);
}

/* Whether the half that has just become free, on opening this pass, is next used with flags that start over. */
SHARED_INLINE bool must_clear_on_opening(uint64_t pass) { return (pass + 1) % FLAG_PERIOD < 2; }

SHARED_INLINE uint64_t call_stamp(uint64_t signature, uint64_t first_pass) {
  return pair_key((uint32_t)first_pass, (uint32_t)(signature >> 32));
}

SHARED_INLINE bool stamps_disagree(uint64_t a, uint64_t b) { return a != b && a >> 32 == b >> 32; }

SHARED_INLINE control_block *control_of(char *arena) { return (control_block *)arena; }

#endif
