/* The layout of the memory that a rank shares with its peers, its proxy and its host. docs/protocol.md tells how it is
 * used, and interpreter/protocol holds the functions that use it.
 *
 * A call runs in passes, each on one slice of every chunk. Passes are numbered from a communicator's first call on,
 * and take turns between the two halves of each rank's arena:
 *
 *     arena:  control | half 0 | half 1 | channels          half:  flags, packets | scratch
 *
 * Nobody touches a half in pass n before its owner has finished pass n - 2, and everyone is done with it when its
 * owner finishes pass n. That holds whichever plans follow each other, and however far a rank runs ahead.
 * The pass number lives in the arena, so a replayed graph goes on counting. For the channels, see protocol/p2p.h.
 *
 * All that a rank sends to other hosts or gets from them lies in its network arena. That is the arena itself where the
 * transport can reach it, and otherwise a twin in pinned host memory, with the same layout. */
#ifndef WEFT_INTERPRETER_ABI_CONTROL_H
#define WEFT_INTERPRETER_ABI_CONTROL_H

#include "kernels/experts.h"

enum {
  MAX_BLOCKS = 256,
  MAX_RANKS = 1024,
  FIRST_PASS = 2,        /* so that zeroed memory is neither a credit nor an entry for it */
  FLAG_PERIOD = 1 << 16, /* passes after which flags repeat; packet memory is cleared in between */
  CALL_HISTORY = 4,      /* calls whose stamps a rank's peers keep */
  PENDING_PASSES = 4,    /* whose pending sends a rank keeps count of: two that have ended, and two that may run */
  FIFO_SLOTS = 1024,
  LINE_BYTES = 128, /* of a cache line */
};

/* Many shared words hold two 32-bit values, as pair_key joins them, so that one access covers both. */
SHARED_INLINE uint32_t high_word(uint64_t pair) { return (uint32_t)(pair >> 32); }
SHARED_INLINE uint32_t low_word(uint64_t pair) { return (uint32_t)pair; }

/* Others hold a count of requests, and below it the low 16 bits of a label. */
enum { LABEL_BITS = 16 };
SHARED_INLINE uint32_t label_in(uint64_t word) { return (uint16_t)word; }
SHARED_INLINE uint64_t count_in(uint64_t word) { return word >> LABEL_BITS; }
SHARED_INLINE uint64_t labelled_count(uint64_t count, uint64_t label) { return count << LABEL_BITS | label_in(label); }

/* The top bits of a pass, as a block carries it, are the rank's history: the sum of the signatures of all its earlier
 * calls. Ranks may disagree on a call in which neither waits for the other, such as on the root of a broadcast. Their
 * flags and stamps then differ for good, so the next call in which they do wait fails. */
enum { PASS_COUNT_BITS = 49 };

SHARED_INLINE uint64_t count_of_pass(uint64_t pass) { return pass % (UINT64_C(1) << PASS_COUNT_BITS); }
SHARED_INLINE uint32_t history_of_pass(uint64_t pass) { return (uint32_t)(pass >> PASS_COUNT_BITS); }

/* What a call adds to its last pass when it ends. */
SHARED_INLINE uint64_t history_of_call(uint64_t signature) { return signature - count_of_pass(signature); }

/* How far a rank has come. */
typedef struct {
  uint64_t opened;              /* it has finished all passes before this one, and has been called for this one */
  uint64_t calls[CALL_HISTORY]; /* the call_stamp of its recent calls, by their first pass */
  uint64_t offers[2];           /* by half: the first pass and the signature of its latest fused group */
} rank_progress;

/* What a rank tells the others on entering a call that may touch its buffers. The addresses are the reader's. */
typedef struct {
  char *input, *output;
  uint64_t scalar;    /* of a premultiplied sum or an average */
  uint64_t signature; /* a hash of the arguments that all ranks must agree on */
} entry_record;

enum { ENTRY_PACKETS = sizeof(entry_record) / PACKET_DATA_BYTES, ENTRY_BYTES = ENTRY_PACKETS * PACKET_BYTES };

/* One peer's state, which only that peer writes, into every rank's control block. */
typedef struct {
  rank_progress progress;
  uint64_t started;             /* the latest pass of a direct kernel of which all blocks have started */
  char entries[2][ENTRY_BYTES]; /* by half; their flag is the low word of the pass */
} peer_state;

enum {
  CALL_SLOTS = 32,
  KEPT_STAMPS = 2 * CALL_SLOTS,
  CALL_SLOT_PACKET_BYTES = 2048 + LINE_BYTES, /* the odd line keeps the slots out of each other's sets of a cache */
  CALL_SLOT_SCRATCH_BYTES = 8192,
};

/* A half in small, for a short call on the CPU. See cpu/call_slots.h. */
typedef struct {
  char packets[CALL_SLOT_PACKET_BYTES]; /* and flags */
  char scratch[CALL_SLOT_SCRATCH_BYTES];
} call_slot;

/* The start of an arena. Peers write only `failure_word`, `discarded`, their own place in `peers`, and the slots. */
typedef struct {
  uint64_t next_pass[MAX_BLOCKS]; /* a copy for each block, so that a launch ends without a barrier among blocks */
  uint32_t arrivals[2];           /* blocks that have finished a pass, by half */
  uint64_t requests;              /* made to the proxy so far */
  uint64_t requests_due;          /* by the end of the latest launch that has begun */
  uint64_t failed;                /* some thread of this rank has taken on writing its report */
  uint64_t failure_word;          /* 0 until some rank fails */
  uint64_t finished;              /* the last pass of the latest launch whose blocks had to meet after it */
  uint64_t known_completed;       /* a copy of the FIFO's `completed`; see protocol/host_counts.h */
  uint64_t is_copying_completed;  /* some thread is bringing that copy up to date */
  uint64_t multicast_shift;       /* takes an address in the halves to its multicast address; only set-up writes it */
  uint64_t discarded;             /* takes the stores that stand in for empty sends of packets */
  uint64_t group_verdict;         /* of the latest group in a job on several hosts; see protocol/groups.h */
  uint64_t pending_sends[PENDING_PASSES]; /* by pass, labelled with a peer; see protocol/pending_sends.h */
  uint64_t padding;
  peer_state peers[MAX_RANKS];
  uint64_t moved[MAX_BLOCKS]; /* by block of the direct_norm kernel, the latest pass whose moves it has finished */
  uint64_t is_copying_credit[MAX_RANKS]; /* some thread is copying that rank's credit from the network arena */

  /* Only the CPU uses these. */
  uint64_t kept_stamps[KEPT_STAMPS]; /* of the rank's own calls, by their first pass */
  call_slot call_slots[CALL_SLOTS];
} control_block;

enum { CONTROL_ALIGNMENT = 4096 };
enum { CONTROL_BYTES = (sizeof(control_block) + CONTROL_ALIGNMENT - 1) / CONTROL_ALIGNMENT * CONTROL_ALIGNMENT };

SHARED_INLINE control_block *control_of(char *arena) { return (control_block *)arena; }
SHARED_INLINE char *halves_of(char *arena) { return arena + CONTROL_BYTES; }

typedef enum { FAILURE_NONE, FAILURE_TIMEOUT, FAILURE_ABORTED, FAILURE_MISMATCH, FAILURE_DIED } failure_kind;

/* A failure word says how the communicator failed, and at which rank that began. It is never 0. */
SHARED_INLINE uint64_t failure_word_of(failure_kind kind, uint32_t rank) { return pair_key(kind, rank); }
SHARED_INLINE failure_kind failure_word_kind(uint64_t word) { return (failure_kind)high_word(word); }
SHARED_INLINE uint32_t failure_word_rank(uint64_t word) { return low_word(word); }

/* Where a lane stands in a long wait. It is left as it is when the wait ends well. The two words are written one after
 * the other, so a reader may see those of different waits. Of two `how` words, the greater has waited longer. */
typedef struct {
  uint64_t where; /* the program and the step */
  uint64_t how;   /* the milliseconds waited, and then 16 bits each of peer and wait_state; 0 before any wait */
} wait_record;

typedef enum { WAIT_UNKNOWN, WAIT_ONGOING, WAIT_GAVE_UP } wait_state;

enum { WAIT_STATE_BITS = 16, WAIT_TICK_NS = 1000000 };

SHARED_INLINE uint64_t wait_place_word(uint32_t program, uint32_t step) { return pair_key(program, step); }

SHARED_INLINE uint64_t wait_status_word(wait_state state, uint32_t peer, uint64_t waited_ns) {
  uint32_t ticks = (uint32_t)min_u64(waited_ns / WAIT_TICK_NS, UINT32_MAX);
  return pair_key(ticks, peer << WAIT_STATE_BITS | state);
}

/* These read a copy of a record. The program, the step and the peer may each be NONE. */
SHARED_INLINE uint32_t wait_record_program(wait_record record) { return high_word(record.where); }
SHARED_INLINE uint32_t wait_record_step(wait_record record) { return low_word(record.where); }
SHARED_INLINE wait_state wait_record_state(wait_record record) { return (wait_state)(uint16_t)record.how; }
SHARED_INLINE uint64_t wait_record_waited_ns(wait_record record) {
  return (uint64_t)high_word(record.how) * WAIT_TICK_NS;
}

SHARED_INLINE uint32_t wait_record_peer(wait_record record) {
  uint32_t peer = low_word(record.how) >> WAIT_STATE_BITS;
  return peer == UINT16_MAX ? NONE : peer;
}

/* In host memory. The host writes `abort`. The interpreter writes the rest, and sets `failure` last. */
typedef struct {
  uint64_t abort;         /* 0, or a failure word that ends all waits */
  uint64_t failure;       /* a failure_kind */
  uint32_t program, step; /* the program is NONE in a send or receive */
  uint32_t peer;          /* whom the step waited for, or who disagrees */
  uint32_t origin;        /* the rank that failed first */
  uint32_t absent;        /* a rank that has not made the call, or NONE */
  routing_fault routing;  /* for which a dispatch to experts has aborted; otherwise zeroed */
  wait_record waits[MAX_BLOCKS];
} host_report;

/* Offsets are into network arenas. For a registered buffer, `from` leads out of the arena, and may wrap around. A
 * request is complete in itself, since a replayed graph runs no host code. */
typedef struct {
  uint64_t from, to, size; /* with a size of 0, `from` is a word to store */
  uint16_t peer;
  bool is_credit; /* it may be dropped if the peer has left */
} proxy_request;

/* The requests that a block has yet to put into the FIFO. They go in together, after one fence. */
enum { BATCH_REQUESTS = 4 };
typedef struct {
  uint64_t made; /* by all blocks, up to the last that this one has put in */
  uint32_t count;
  proxy_request held[BATCH_REQUESTS];
} request_batch;

/* A request in the FIFO. Like a packet, each word carries a tag above its payload, so the words may land in any order
 * and no fence has to follow them. The tag counts the laps of the FIFO, from 1. */
enum { REQUEST_WORDS = 4, REQUEST_PAYLOAD_BITS = 48, REQUEST_PEER_BITS = 16 };
typedef struct {
  uint64_t words[REQUEST_WORDS];
} fifo_slot;

SHARED_INLINE uint64_t request_payload(uint64_t word) { return word % (UINT64_C(1) << REQUEST_PAYLOAD_BITS); }
SHARED_INLINE uint64_t request_tag(uint64_t number) { return (number / FIFO_SLOTS + 1) << REQUEST_PAYLOAD_BITS; }
SHARED_INLINE bool has_request_tag(uint64_t word, uint64_t number) {
  return word - request_payload(word) == request_tag(number);
}

/* The last word has the top of `from`, and the small fields. */
SHARED_INLINE fifo_slot pack_request(proxy_request request, uint64_t number) {
  const uint64_t tag = request_tag(number);
  const uint32_t small_fields = (uint32_t)request.is_credit << REQUEST_PEER_BITS | request.peer;
  const uint64_t rest = pair_key((uint32_t)(request.from >> REQUEST_PAYLOAD_BITS), small_fields);
  fifo_slot slot = {{tag | request_payload(request.from), tag | request.to, tag | request.size, tag | rest}};
  return slot;
}

SHARED_INLINE proxy_request unpack_request(fifo_slot slot) {
  const uint64_t rest = request_payload(slot.words[3]);
  proxy_request request = {.from = (uint64_t)high_word(rest) << REQUEST_PAYLOAD_BITS | request_payload(slot.words[0]),
                           .to = request_payload(slot.words[1]),
                           .size = request_payload(slot.words[2]),
                           .peer = (uint16_t)rest,
                           .is_credit = low_word(rest) >> REQUEST_PEER_BITS != 0};
  return request;
}

/* In host memory: all that an interpreter and its proxy share. The proxy writes only `completed`. */
typedef struct {
  rank_progress progress;            /* the rank's own, for the proxy to pass on */
  uint64_t requests_due, passes_due; /* by the end of the latest launch that has begun */
  uint64_t begun;                    /* the serial number of the latest eager launch, written after those two */
  uint64_t pending_sends[2];         /* by pass, and labelled with it: the requests that hold back its credit */
  uint64_t padding[4];
  uint64_t completed; /* the number of requests that the proxy is done with */
  uint64_t more_padding[15];
  fifo_slot slots[FIFO_SLOTS];
} proxy_fifo;

/* The flag of a pass's packets and signals, which is never 0. It holds part of the signature, and the history, so that
 * data of a call that ranks disagree on is not taken for this call's. */
SHARED_INLINE uint32_t pass_flag(uint64_t signature, uint64_t pass) {
  return ((low_word(signature) + 2 * history_of_pass(pass)) | 1U) * FLAG_PERIOD + (uint32_t)(pass % FLAG_PERIOD);
}

/* A signal is the first half of a packet, with the flag and no data. */
SHARED_INLINE uint64_t flag_word_of(uint32_t flag) { return pair_key(flag, 0); }
SHARED_INLINE uint32_t flag_word_flag(uint64_t word) { return high_word(word); }

/* Whether the half that has just become free, on opening this pass, is next used with flags that start over. */
SHARED_INLINE bool must_clear_on_opening(uint64_t pass) { return (pass + 1) % FLAG_PERIOD < 2; }

/* A stamp says which call a rank began at which pass. */
SHARED_INLINE uint64_t call_stamp(uint64_t signature, uint64_t first_pass) {
  return pair_key((uint32_t)first_pass, high_word(signature) + history_of_pass(first_pass));
}

/* Whether two stamps are of different calls at the same pass. */
SHARED_INLINE bool stamps_disagree(uint64_t own, uint64_t other) {
  return own != other && high_word(own) == high_word(other);
}

#endif
