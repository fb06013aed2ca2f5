/* The time of a call as the runtime would run it: optimised and lowered, with the protocol, lanes, replicas and passes
 * that the runtime's cost model chooses for its size. */
#ifndef WEFT_SIMULATE_PREDICTION_H
#define WEFT_SIMULATE_PREDICTION_H

#include "compiler-tools/form.h"
#include "compiler-tools/simulate/simulate.h"

/* What the runtime's choices depend on, beyond the plan and the size. */
typedef struct {
  machine_model model;
  const uint32_t *hosts; /* as in a compile_target */
  uint32_t blocks;
  protocol protocol;    /* that the user names, or PROTOCOLS */
  double packet_room;   /* bytes, in a half of the arena */
  uint64_t slice_bytes; /* that the user names, or 0 */
} runtime_setup;

typedef struct {
  const checked_plan *source;
  topology *topology;
  const runtime_setup *setup;

  plan_cost costs[FORMS];
  bool is_measured, has_form[FORMS];
  plan lowered;
  uint64_t lowered_key; /* the target_key of `lowered`, or 0 */

  /* Of the last run. It is of the source's own steps, if those run as written. */
  simulation simulation;
  plan_form form; /* or FORMS as written */
  uint32_t lanes;
} prediction;

/* The plan must have an order. All three must outlive the prediction. */
static inline prediction prediction_of(const checked_plan *source, topology *topology, const runtime_setup *setup) {
  return (prediction){.source = source, .topology = topology, .setup = setup};
}

/* `size` is the bytes of a rank's larger buffer. The plan's preferred lanes may change between runs. */
status prediction_run(prediction *self, double size);
/* Frees the lowered plan and its simulation. The prediction may then run again. */
void prediction_free(prediction *self);

#endif
