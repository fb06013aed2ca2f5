/* Chooses the plan for a call that names none: the tuning table's, the first of the user's that fits, or else a
 * built-in one. The ranks of a process may share a selector. */
#ifndef WEFT_RUNTIME_SELECT_SELECTOR_H
#define WEFT_RUNTIME_SELECT_SELECTOR_H

#include "runtime/device/device.h"
#include "runtime/plans/plan_list.h"
#include "runtime/select/builtin.h"
#include "runtime/select/tuning.h"
#include "support/map.h"

typedef struct {
  collective collective;
  uint32_t root; /* 0 where there is none */
  uint64_t size; /* as plans state their ranges */
  weft_op op;
  bool fits[PLACEMENTS]; /* both, on a rank that has only one buffer */
} request;

typedef struct {
  plan_list user;
  tuning_table tuning;
  char device_kind[sizeof((device *)0)->kind];
  selection_context selection_context;
  uint32_t sharers; /* as for model_of */
  bool strict, logs;
  pthread_mutex_t lock; /* guards the rest */
  plan_list generated;
  map generated_index, logged;
} selector;

/* Takes the plans of the options and then, unless `inherited` is given, those of the settings. Close it in any case. */
status selector_open(selector *s, const weft_comm_options *options, const selector *inherited);
void selector_fit(selector *s, uint32_t ranks, const compile_target *target, const device *d, uint32_t sharers);
/* Equal on ranks that the table leads to the same choices. */
uint64_t selector_tuning_fingerprint(const selector *s, const device *d);
void selector_close(selector *s);

status request_from_call(const weft_call *call, uint32_t rank, uint32_t ranks, request *result);

/* The plan lives as long as the selector. The protocol is PROTOCOLS unless the table or the user names one. */
status selector_choose(selector *s, const request *wanted, const weft_plan **chosen, protocol *how);
/* All plans that may serve a call: the user's, and then one for each built-in algorithm. `plans` has room for those. */
status selector_list(selector *s, const request *wanted, const weft_plan **plans, uint32_t *count);
bool selector_fits(const selector *s, const weft_plan *candidate, const request *wanted);
status selector_generate(selector *s, algorithm_spec wanted, const weft_plan **result);
/* Writes a line for the choice, and one for each plan that was passed over. */
void selector_explain(const selector *s, const request *wanted, FILE *stream);

#endif
