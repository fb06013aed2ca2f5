/* A loaded plan, and the programs compiled from it, which all communicators share. */
#ifndef WEFT_RUNTIME_PLANS_PLAN_H
#define WEFT_RUNTIME_PLANS_PLAN_H

#include <pthread.h>
#include <stdatomic.h>

#include "compiler-tools/compile.h"
#include "compiler-tools/cost.h"
#include "runtime/base/api.h"

struct weft_plan {
  checked_plan checked;
  char *diagnostics;
  bool reaches_buffers;
  atomic_uint references;
  pthread_mutex_t lock; /* guards the rest */
  arena memory;
  struct compiled *variants;
  struct known_cost *loads[PLACEMENTS][PROTOCOLS][2]; /* the last index is private_buffers */
};

/* Takes over a checked plan, whatever the status, and refuses one that cannot run. */
status plan_adopt(checked_plan *checked, weft_plan **result);
status plan_generate(const algorithm_spec *wanted, weft_plan **result);
weft_plan *plan_retain(const weft_plan *p);

/* Compiles on first use. The program lives as long as the plan. */
status plan_program(weft_plan *p, compile_target target, const program **result);

/* Measures on first use. The load is NULL for a plan that is better run as written. */
status plan_cost_for(weft_plan *p, compile_target target, const plan_cost **result);

const outcome *plan_outcome(const weft_plan *p);

/* The weft_op that the plan's steps name, or -1. */
int plan_required_op(const weft_plan *p);
bool plan_takes_op(const weft_plan *p, weft_op op);
/* Says why a call of this plan cannot have that operator. */
status plan_check_op(const weft_plan *handle, weft_op op);

/* The elements in one segment of a call, and the segments of a rank's input or output. */
uint64_t plan_segment_count(const weft_plan *p, uint64_t count);
uint32_t plan_segments(const weft_plan *p, uint32_t rank, buffer_kind buffer);

#endif
