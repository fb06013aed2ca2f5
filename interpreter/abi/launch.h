/* What an interpreter is given: work items, and then p2p ops. All its blocks run the items one after another, or
 * side by side if they are a fused group. The runtime fills these in, and the interpreters only read them. */
#ifndef WEFT_INTERPRETER_ABI_LAUNCH_H
#define WEFT_INTERPRETER_ABI_LAUNCH_H

#include "interpreter/abi/control.h"
#include "interpreter/abi/group.h"
#include "interpreter/abi/row_operator.h"
#include "interpreter/abi/trace.h"
#include "interpreter/isa/bytecode.h"

/* A call whose code touches the buffers of peers begins with an entry from every rank to every rank of its host. A rank
 * that can offer its buffers says how they lie, and waits for all others. If they differ, it runs the next item
 * instead, which goes through scratch. A rank that cannot offer them only says so (ENTRY_STAGED), and starts on that
 * item at once. */
typedef enum { ENTRY_NONE, ENTRY_STAGED, ENTRY_OUT_OF_PLACE, ENTRY_IN_PLACE, ENTRY_MODES } entry_mode;

/* One rank's part of one collective call.
 *
 * Block b runs lane b % lanes, on share b / lanes of each slice. Such a replica has flags of its own, and exchanges
 * data only with the same replica of other ranks. */
typedef struct {
  const code_word *code; /* lane i starts at word i * lane_words */
  uint32_t lane_words, lanes;
  entry_record own;          /* the rank's buffers, as it sees them itself */
  const uint64_t *shifts[2]; /* by rank, what it adds to the address of the input or output; NULL for nothing */
  uint64_t segment_bytes, chunk_bytes;
  uint64_t slice_bytes;                /* of a chunk in one pass, and the distance between chunks of scratch */
  uint64_t share_bytes;                /* of a slice in one replica */
  uint64_t half_bytes;                 /* as in the launch; 0 where the pass has a slot in place of a half */
  uint64_t scratch_start;              /* where its scratch begins in a half */
  uint32_t flags_start, packets_start; /* likewise */
  uint32_t replicas, chunk_cells;
  uint32_t flag_slots; /* of one replica */
  uint32_t program;    /* the caller's number for the code, for errors and traces; NONE in a p2p op */
  reduction_epilogue epilogue;
  uint32_t partner; /* in a p2p op, the rank that any other in the code stands for; else NONE */
  uint16_t rank;    /* as the code numbers them */
  uint8_t type, reduction, entry_mode;
  bool has_fallback;          /* the next item runs in its place if a peer declines, and is skipped otherwise */
  bool is_member;             /* of a fused group, so it shares its pass, and its entries lie just before its flags */
  bool follows_overlap;       /* its buffers overlap those of an earlier call, which all blocks must have finished */
  bool uses_call_slot;        /* it is a short call on the CPU, and has one pass */
  bool is_simple;             /* set when the single_pass kernel is prepared, and read only by that */
  bool streams_data;          /* it is staged, and does not read again what it has written to the rank's buffers */
  uint32_t code_hash;         /* of an item that uses a slot; with the signature, it tells the item from all others */
  uint32_t self_paced_passes; /* all its passes, if their flags stand in for credits (see change_of_pass); else 0 */
} work_item;

/* On the CPU, a shift may add this to an address. It marks one that only the operating system can reach, in its owner's
 * process. */
#define FOREIGN_ADDRESS (UINT64_C(1) << 62)

/* Every rank of a call with entries posts one. Only a rank that offers its buffers waits for those of the others. */
SHARED_INLINE bool posts_entries(const work_item *item) { return item->entry_mode != ENTRY_NONE; }
SHARED_INLINE bool awaits_entries(const work_item *item) { return item->entry_mode > ENTRY_STAGED; }

/* The items of the call that begins with this one: itself and its fallback. */
SHARED_INLINE uint32_t items_of_call(const work_item *item) { return item->has_fallback ? 2 : 1; }

/* A header has this many bits for the bytes of its op. */
enum { P2P_BYTES_BITS = 54 };

/* A send or a receive. Those with the same peer and direction form a list. */
typedef struct {
  char *buffer;
  uint64_t bytes;
  const code_word *code;
  uint32_t next; /* in its list, or NONE */
  uint16_t peer;
  uint8_t content; /* its type, and whether it is rows; never 0 */
  uint8_t words;   /* of its code */
  uint8_t stripes; /* that it is cut into, each on a channel of its own */
  bool sends, proxied, as_packets;
  uint32_t list; /* of its rows in the launch's table, or NONE */
} p2p_op;

/* See protocol/pool.h. It is zeroed where the channels' own halves are long enough. */
typedef struct {
  uint64_t start; /* in the arena */
  uint32_t piece_bytes;
  uint32_t block_leases;
} channel_pool;

/* How much a launch does, which tells the proxy when it may sleep. */
typedef struct {
  uint64_t passes, requests;
} launch_totals;

/* The items that fit into a kernel's parameter. */
enum { LAUNCH_ITEMS = 6 };

typedef struct launch {
  /* Unless this is NULL, several ranks share one GPU launch, and row y of its grid runs shared_launch[y]. */
  const struct launch *shared_launch;
  char *arena;
  char *const *arenas; /* of all ranks, as this rank sees them; for a rank on another host, its own again */
  host_report *report;
  proxy_fifo *fifo;      /* NULL where the rank maps all arenas */
  uint64_t half_bytes;   /* of each half of an arena */
  uint64_t packet_bytes; /* at the start of a half, for flags and packets */
  uint64_t timeout_ns;
  uint64_t serial;           /* for the proxy; 0 in a captured launch */
  uint64_t passes, requests; /* of all items, but with a proxy of no fallback; and to the proxy */
  uint32_t rank, ranks;
  bool ends_with_passes; /* set when a kernel is prepared: there is only one item, so `passes` is exact */
  uint8_t trace_detail;  /* what `trace` is to record */
  uint8_t row_operator;  /* that ends the launch. It then has at most one call, and no p2p op */
  uint32_t max_blocks;   /* of any launch of this rank */
  uint32_t channel_half, channel_bytes; /* the sizes of one half of a channel, and of all of it */
  uint32_t pair_stripes;                /* the channels of each ordered pair of ranks */
  uint32_t item_count;
  uint32_t member_items; /* the last so many items belong to a fused group; the others run the calls one by one */
  uint32_t p2p_op_count, turn_count;
  uint32_t task_count; /* set when the packet_group kernel is prepared */
  uint32_t group_signature;
  bool p2p_follows_overlap;  /* some p2p op's buffer overlaps that of a collective */
  uint8_t task_call_vectors; /* the length of the longest call of a task; set with `task_count` */
  uint16_t rail_stride;      /* the ranks of a rail are so far apart; 1 where the hosts have no such order */
  trace_ring *trace;         /* one for each block, or NULL */
  uint32_t p2p_lists;        /* the first so many p2p ops each start a list */
  uint32_t stripes;          /* the most that any p2p op has */
  uint64_t network_shift;    /* what takes an address in `arena` to the same place in the network arena */
  channel_pool pool;
  launch_totals lone, fused;  /* with a proxy and a fused group: of the calls one by one, and of the group */
  const work_item *work_list; /* the items, the p2p ops and a group's turns; NULL if they are in `items` */
  work_item items[LAUNCH_ITEMS];
  union {
    row_move rows;         /* moved first. The p2p ops that have a list share its table, type and length of rows. */
    row_operands operands; /* of a row operator */
  };
} launch;

/* The two arenas are different allocations, so the sum is taken of numbers. */
SHARED_INLINE char *shifted(const char *address, uint64_t shift) {
  return (char *)((uintptr_t)address + shift); /* NOLINT(performance-no-int-to-ptr) */
}

SHARED_INLINE char *network_arena_of(const launch *work) { return shifted(work->arena, work->network_shift); }

SHARED_INLINE const p2p_op *p2p_ops_of(const launch *work) {
  return (const p2p_op *)(work->work_list + work->item_count);
}

SHARED_INLINE bool has_fused_group(const launch *work) { return work->member_items != 0; }
SHARED_INLINE uint32_t lone_items(const launch *work) { return work->item_count - work->member_items; }

SHARED_INLINE const group_turn *group_turns_of(const launch *work) {
  return (const group_turn *)(p2p_ops_of(work) + work->p2p_op_count);
}

/* The size of the work list, up to a multiple of VECTOR_BYTES. */
SHARED_INLINE uint64_t work_list_bytes(const launch *work) {
  uint64_t bytes = work->item_count * sizeof(work_item) + work->p2p_op_count * sizeof(p2p_op);
  return round_up(bytes + work->turn_count * sizeof(group_turn), VECTOR_BYTES);
}

/* What the host has decoded for a kernel follows the work list. */
SHARED_INLINE const char *decoded_part_of(const launch *work) {
  return (const char *)work->work_list + work_list_bytes(work);
}

/* Whether the launch is part of an indexed exchange. */
SHARED_INLINE bool moves_rows(const launch *work) { return !work->row_operator && work->rows.row_bytes != 0; }

/* The bytes of rows that it moves within the rank. */
SHARED_INLINE uint64_t own_row_bytes(const launch *work) { return work->row_operator ? 0 : work->rows.bytes; }

/* What a back end needs to start a kernel. The CPU reads only `blocks` and `parameter`. */
typedef struct {
  uint32_t kernel;      /* its row of the kernel table */
  uint32_t entry_point; /* among those of the row */
  uint32_t blocks;
  uint32_t threads_x, threads_y;
  uint32_t shared_bytes;
  size_t decoded_bytes; /* that the kernel's row has put after the work list */
  void *parameter;      /* valid until the next choice with the same cache; on the CPU, the `launch` itself */
} kernel_launch;

/* A rank as a lane knows it. The buffers are known from its entry on. */
typedef struct {
  char *halves;
  char *input, *output;
  uint64_t scalar;
} peer_view;

SHARED_INLINE char *half_of(const work_item *item, char *halves, uint64_t pass) {
  return halves + pass % 2 * item->half_bytes;
}

SHARED_INLINE bool is_p2p_item(const work_item *item) { return item->partner != NONE; }

/* The rank of the communicator that a rank in the item's code stands for. */
SHARED_INLINE uint32_t real_rank(const work_item *item, uint32_t rank) {
  return is_p2p_item(item) ? item->partner : rank;
}

#endif
