/* Fits a topology to measured times. */
#ifndef WEFT_SIMULATE_CALIBRATE_H
#define WEFT_SIMULATE_CALIBRATE_H

#include "compiler-tools/simulate/prediction.h"

typedef struct {
  prediction prediction; /* of its own, since another size may need another form of the plan */
  double size, us;
} measurement;

/* Changes the topology's parameters to those that explain the measurements best, and leaves each prediction as
 * run with those. The predictions' topologies are this one, or borrowed from it. */
status calibrate(topology *topology, measurement *list, uint32_t count);

#endif
