/* The latencies and bandwidths by which plans, protocols, lanes and passes are chosen. */
#ifndef WEFT_RUNTIME_SELECT_MODELS_H
#define WEFT_RUNTIME_SELECT_MODELS_H

#include "compiler-tools/cost.h"

/* `sharers` is the most ranks on any one GPU, and 1 on the CPU. */
machine_model model_of(bool on_gpu, uint32_t ranks, uint32_t sharers, bool networked);

#endif
