/* What a launch may do to the rank's own rows once its call has ended, as that call's epilogue, or with no call at all.
 *
 * The verifier proves of every lowered plan that a rank's end follows all accesses to its buffers, by any rank, and
 * sees all writes. So once the rank's blocks have met, an operator may read and write those buffers as the caller
 * could. */
#ifndef WEFT_INTERPRETER_ABI_ROW_OPERATOR_H
#define WEFT_INTERPRETER_ABI_ROW_OPERATOR_H

#include "kernels/experts.h"
#include "kernels/rmsnorm.h"

typedef enum {
  OPERATOR_NONE,
  OPERATOR_RMSNORM, /* after an allreduce */
  OPERATOR_PACK_TOKENS,
  OPERATOR_UNPACK_TOKENS, /* after an alltoall */
  OPERATOR_PACK_RESULTS,
  OPERATOR_SUM_RESULTS, /* after an alltoall */
} row_operator;

typedef union {
  rmsnorm_operands norm;
  expert_operands experts;
} row_operands;

/* Whether the call before the operator is an alltoall whose segments need be moved only as far as the tallies say. */
SHARED_INLINE bool shortens_call(uint32_t kind) {
  return kind == OPERATOR_UNPACK_TOKENS || kind == OPERATOR_SUM_RESULTS;
}

#endif
