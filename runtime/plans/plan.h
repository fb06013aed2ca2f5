/* A loaded plan, and the programs compiled from it. Any number of communicators and threads may share one.
 *
 * A plan has two kinds of reference. An owner, such as the user or a selector's list, can make further calls with it.
 * A pin only keeps it in memory, for a cache or for a launch that is under way. Once the last owner has let go, the
 * plan is abandoned, which tells the holders of pins to let go too. It is freed with the last reference of either
 * kind. */
#ifndef WEFT_RUNTIME_PLANS_PLAN_H
#define WEFT_RUNTIME_PLANS_PLAN_H

#include <pthread.h>
#include <stdatomic.h>

#include "compiler-tools/compile.h"
#include "compiler-tools/cost.h"
#include "compiler-tools/sum_order.h"
#include "runtime/base/api.h"

struct weft_plan {
  checked_plan checked;
  char *diagnostics;    /* the verifier's warnings, as text */
  bool reaches_buffers; /* as written, some step touches another rank's input or output */
  bool has_switch_steps;
  uint8_t multicast_sides; /* as plan_multicast_sides gives them */
  atomic_uint owners;
  atomic_uint references; /* owners and pins */

  pthread_mutex_t lock; /* guards the rest */
  arena memory;
  struct compiled_program *programs;
  struct known_cost *costs;
  bool knows_sums;
  sum_facts sums; /* once they have been worked out, they never change, and need no lock */
};

/* Takes over a checked plan, whatever the status, and refuses one that cannot run. */
status plan_adopt(checked_plan *checked, weft_plan **result);
/* Generates and verifies a built-in algorithm. */
status plan_generate(const algorithm_spec *spec, weft_plan **result);

/* Adds an owner, who lets go by weft_plan_free. */
weft_plan *plan_retain(const weft_plan *handle);
weft_plan *plan_pin(const weft_plan *handle);
/* Accepts NULL. */
void plan_unpin(weft_plan *handle);
/* The load pairs with the decrement in weft_plan_free. */
static inline bool plan_is_abandoned(const weft_plan *handle) { return handle->owners == 0; }

/* Compiles on first use. The program lives as long as the plan. It has the code of `rank`, and of all other ranks
 * unless the plan is in offsets. */
status plan_program(weft_plan *handle, compile_target target, uint32_t rank, const program **result);
/* Works the cost out on first use. It is NULL for a plan that is better run as written. */
status plan_cost_for(weft_plan *handle, compile_target target, const plan_cost **result);
/* Works the order out on first use. */
status plan_sum_order(const weft_plan *handle, sum_order *order);
/* Says why the plan cannot accumulate in f32. */
status plan_check_rounds_once(const weft_plan *handle);
/* Refuses one whose order is not SUM_ORDER_BY_RANK. */
status plan_check_sums_by_rank(const weft_plan *handle);
/* For the plan's end: frees what those have made. */
void plan_free_programs(weft_plan *handle);

/* What the verifier found the plan to compute. */
const outcome *plan_outcome(const weft_plan *handle);

/* The weft_op that the plan's steps name, or -1 if they take the call's. */
int plan_required_op(const weft_plan *handle);
bool plan_takes_op(const weft_plan *handle, weft_op op);
/* Says why a call of this plan cannot have that operator. */
status plan_check_op(const weft_plan *handle, weft_op op);

/* A buffer is made of equal segments, such as each rank's share in an allgather. These give the elements in one segment
 * of a call, and the segments of a rank's input or output. */
uint64_t plan_segment_count(const weft_plan *handle, uint64_t count);
uint32_t plan_segments(const weft_plan *handle, uint32_t rank, buffer_kind buffer);

#endif
