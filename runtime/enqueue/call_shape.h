/* A call's shape is all that follows from the arguments that ranks have in common: its plan, protocol, program and
 * slices. So ranks work it out alike without talking. Working it out is slow, so a rank remembers its recent shapes. */
#ifndef WEFT_RUNTIME_ENQUEUE_CALL_SHAPE_H
#define WEFT_RUNTIME_ENQUEUE_CALL_SHAPE_H

#include "interpreter/table.h"
#include "runtime/enqueue/context.h"

/* Bytes of each part of a half of the arena. */
typedef struct {
  uint64_t packet_bytes, scratch_bytes;
} arena_use;

/* A program, cut to the size of a call. */
typedef struct {
  bool is_made;
  bool is_unfit;  /* it is direct, and other hosts could not run the staged one beside it */
  work_item item; /* it lacks only the buffers, the scalar and the entry mode */
  item_facts facts;
  arena_use arena;
  uint64_t requests;       /* to the proxy, over all passes */
  bool uses[USER_BUFFERS]; /* whether any rank touches this rank's input, and its output */
  rank_set remote_peers;   /* the ranks of other hosts that the code names */
} variant;

/* The ways to run a call in one placement. Each is made when a call first needs it. */
typedef struct {
  bool is_chosen;
  protocol protocol;
  bool exchanges_entries;    /* the direct variant is faster, so ranks tell each other whether they can run it */
  bool copies_plain_buffers; /* it is faster even where the operating system has to copy for it */
  bool pulls_messages;       /* in the staged variant; see compile_target */
  variant direct;            /* reads and writes the buffers of peers */
  variant staged;            /* goes through the arenas alone */
} variant_pair;

/* What a launch asks of a call, beyond the call's own arguments. It is zeroed for one that runs alone. */
typedef struct {
  uint16_t block_share; /* of a member of a fused group, or ALL_BLOCKS */
  bool is_reachable;    /* such a member runs only if peers can reach the buffers of all ranks */
  bool ends_in_norm;
  bool sums_by_rank; /* unlike batch invariance, this also holds for a plan that the call names */
  bool padding;      /* roles are compared as memory */
} call_role;

typedef struct {
  const weft_plan *plan; /* as named by the call, or NULL */
  uint64_t count;
  uint32_t collective, root, type, op;
  call_role role;
  uint16_t placements; /* a bit for each that the call's buffers allow */
  bool rounds_once;
} shape_key;

typedef struct {
  shape_key key;
  weft_plan *plan;
  weft_plan *direct_plans[PLACEMENTS]; /* of the direct variants; as a rule they are `plan` */
  protocol protocol;                   /* that the user, the tuning table or the tuner plugin names, or PROTOCOLS */
  bool uses_switch;                    /* the staged variants run as written, with their switch steps as multicast */
  bool plan_may_be_freed;              /* by the user, while the communicator lives */
  uint32_t element_bytes;
  uint64_t segment_bytes;
  uint64_t bytes; /* of rank 0's larger buffer, which is a measure of the call that all ranks share */
  uint64_t buffer_bytes[USER_BUFFERS];
  uint64_t offsets_in_place[USER_BUFFERS]; /* of each buffer within the memory that an in-place call uses */
  call_record record;                      /* it lacks only its program */
  variant_pair variants[PLACEMENTS];
  tuner_advice advice;
} call_shape;

enum {
  SHAPE_SLOT_BITS = 14,
  SHAPE_SLOTS = 1 << SHAPE_SLOT_BITS,
  REMEMBERED_SHAPES = SHAPE_SLOTS / 2, /* enough for the longest groups that clients make, at two for each call */
  REMEMBERED_FREEABLE_PLANS = 256,
};

/* A hash table. No shape ever displaces another, since two that took turns would both be worked out anew in every
 * step of a job. Instead the table starts over when it is full. */
typedef struct {
  call_shape *shapes; /* in the order of their making, so that unused room is never touched */
  uint32_t count;
  uint16_t slots[SHAPE_SLOTS]; /* a shape's index plus one, or 0 */

  /* The shapes' plans that the user may free. Each is pinned, so that no other can come to have its address. */
  weft_plan *freeable_plans[REMEMBERED_FREEABLE_PLANS];
  uint32_t freeable_count;
  bool has_new_freeable_plan; /* set whenever a shape is made whose plan may be freed */
} shape_cache;

/* The cache starts zeroed. Close it whatever the status. */
status shape_cache_open(shape_cache *cache);
void shape_cache_close(shape_cache *cache);

/* Finds or makes a call's shape, and checks the call against the plan. The pointer holds until the cache's next use. */
status shape_cache_find(shape_cache *cache, const enqueue_context *context, const weft_call *call, call_role role,
                        call_shape **shape);
/* Starts over if it holds a plan that no call can name any more. */
void shape_cache_drop_abandoned(shape_cache *cache);
void shape_cache_clear(shape_cache *cache);

#endif
