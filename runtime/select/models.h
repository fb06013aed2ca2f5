/* The latencies and bandwidths by which plans, protocols, lanes and passes are chosen. */
#ifndef WEFT_RUNTIME_SELECT_MODELS_H
#define WEFT_RUNTIME_SELECT_MODELS_H

#include "compiler-tools/cost.h"
#include "runtime/topology/peer_table.h"

machine_model model_of(bool on_gpu, const peer_table *peers);

#endif
