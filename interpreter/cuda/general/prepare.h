/* The host's side of the kernels that interpret bytecode. These functions complete the request's own launch, which is
 * then the kernel's parameter, so they need no cache. */
#ifndef WEFT_INTERPRETER_CUDA_GENERAL_PREPARE_H
#define WEFT_INTERPRETER_CUDA_GENERAL_PREPARE_H

#include "interpreter/cuda/general/parameter.h"

/* Accepts every launch. */
prepare_function prepare_general;
/* Accepts a launch that moves rows by index, has a row operator or uses the switch. */
prepare_function prepare_indexed;
/* Accepts an item whose every move is one row. */
prepare_function prepare_single_pass;
/* Accepts an aligned staged item of several passes, which only copies or is a sum of a common type. */
prepare_function prepare_multi_pass;

/* The size of a block that has work for so many threads. */
uint32_t block_threads_for(uint64_t wanted);

/* Whether the kernels have loops of their own for the item's arithmetic. */
bool is_inlined_sum(const work_item *item);

/* Whether each segment of the rank's own buffers is whole vectors. */
bool has_aligned_segments(const work_item *item);

#endif
