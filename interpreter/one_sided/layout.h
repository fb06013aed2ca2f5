/* What a launch of puts, signals and waits is given, and the memory that it shares with peers and with its relay.
 * docs/protocol.md tells how they are used, and steps.h has the functions that use them.
 *
 * A direct put is a copy into memory that the rank has mapped. Any other goes in pieces into an outbox in host memory,
 * from where the rank's relay thread has the peer's relay deliver it. */
#ifndef WEFT_INTERPRETER_ONE_SIDED_LAYOUT_H
#define WEFT_INTERPRETER_ONE_SIDED_LAYOUT_H

#include "interpreter/abi/control.h"

/* ---- Signals, at the end of each arena. All counts only grow, so a replayed graph goes on counting. */

typedef struct {
  uint64_t direct;  /* signals from the peer, which it writes itself */
  uint64_t relayed; /* those that this rank's relay has delivered */
  uint64_t taken;   /* of both together, by this rank's waits */
  uint64_t given;   /* direct ones, by this rank to the peer */
} signal_counts;

/* The first line has the count of a launch's blocks that have made their copies. */
SHARED_INLINE uint64_t signal_area_bytes(uint32_t ranks) { return LINE_BYTES + ranks * sizeof(signal_counts); }
SHARED_INLINE signal_counts *signals_with(char *area, uint32_t peer) {
  return (signal_counts *)(area + LINE_BYTES) + peer;
}

/* ---- The outbox: its counts, and then its slots, which the pieces take in turn. */

enum { OUTBOX_SLOTS = 16 };

typedef struct {
  uint64_t posted; /* by the rank's launches */
  uint64_t padding[15];
  uint64_t delivered; /* by the relay: so many are in their windows, and have given their signals */
  uint64_t more_padding[15];
} outbox_counts;

/* A slot has this, and then the piece's data. Its layout is part of the wire format. */
typedef struct {
  uint64_t offset, bytes;
  uint32_t window; /* its number; it counts only if there are bytes */
  uint32_t peer;
  uint64_t is_last; /* of its put, so a signal follows it */
} piece_header;

SHARED_INLINE uint64_t slot_bytes_for(uint64_t piece_bytes) { return sizeof(piece_header) + piece_bytes; }
SHARED_INLINE piece_header *outbox_slot(outbox_counts *outbox, uint64_t piece_bytes, uint64_t piece) {
  return (piece_header *)((char *)(outbox + 1) + piece % OUTBOX_SLOTS * slot_bytes_for(piece_bytes));
}

/* ---- A launch. */

/* A signal is a put of no bytes. */
typedef enum { ONE_SIDED_DIRECT, ONE_SIDED_RELAYED, ONE_SIDED_WAIT } one_sided_way;

typedef struct {
  const char *from;
  uint64_t to;    /* the address of a direct put, and the offset of a relayed one */
  uint64_t count; /* of bytes, or in a wait of signals */
  uint32_t window;
  uint16_t peer;
  uint8_t way;
  bool follows_relayed; /* a direct put to a peer to which the launch has relayed one */
} one_sided_op;

enum {
  MAX_ONE_SIDED_OPS = 32,
  MAX_ONE_SIDED_THREADS = 512,    /* of a block */
  MIN_PUT_SHARE_BYTES = 16 << 10, /* that one block copies */
};

/* First all blocks share the copies of the direct puts, which must neither overlap nor follow a wait. The block that
 * is last then takes the ops in order, and does all else. So no block waits for another. */
typedef struct {
  char *arena;
  char *const *arenas;
  host_report *report;
  uint64_t timeout_ns;
  uint64_t signals_start; /* in every arena */
  outbox_counts *outbox;  /* NULL unless some op is relayed */
  uint64_t piece_bytes;
  uint32_t rank, ranks;
  uint32_t op_count;
  one_sided_op ops[MAX_ONE_SIDED_OPS];
} one_sided_launch;

/* The waits of such a launch have no program, and one of these as their step. */
#define STEP_AWAITS_SIGNAL (NONE - 1)
#define STEP_AWAITS_DELIVERY (NONE - 2)

#endif
