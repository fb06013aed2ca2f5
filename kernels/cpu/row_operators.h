/* The operators of kernels/rmsnorm.h and kernels/experts.h on the CPU. Each function does all its work in the calling
 * thread, and never waits. */
#ifndef WEFT_KERNELS_CPU_ROW_OPERATORS_H
#define WEFT_KERNELS_CPU_ROW_OPERATORS_H

#include "kernels/cpu/arithmetic.h"
#include "kernels/experts.h"
#include "kernels/rmsnorm.h"

void cpu_normalise_token(const arithmetic *math, const rmsnorm_operands *norm, uint32_t token);

/* Packs all tokens, and writes the rank's tally. */
void cpu_pack_tokens(const arithmetic *math, const expert_operands *op);
/* These two do what concerns one source. The routing must have no fault. */
void cpu_unpack_tokens(const expert_operands *op, uint32_t source);
void cpu_pack_results(const expert_operands *op, uint32_t source);
void cpu_sum_results(const arithmetic *math, const expert_operands *op, uint32_t token);

#endif
