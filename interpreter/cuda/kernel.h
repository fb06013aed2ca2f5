/* What the host must know to launch the CUDA interpreter:  weft_interpret(launch own, const launch *crowd).
 * Block x runs lane x. Where `crowd` is not null, several ranks share the launch, and row y plays crowd[y]. */
#ifndef WEFT_INTERPRETER_CUDA_KERNEL_H
#define WEFT_INTERPRETER_CUDA_KERNEL_H

#include "interpreter/launch.h"

#define KERNEL_NAME "weft_interpret"

enum { KERNEL_THREADS = 512 };

SHARED_INLINE uint32_t kernel_shared_bytes(uint32_t ranks, uint32_t most_operands) {
  return (uint32_t)(ranks * (sizeof(peer_view) + sizeof(uint64_t)) + most_operands * sizeof(move_end));
}

extern const unsigned char interpreter_fatbin[];

#endif
