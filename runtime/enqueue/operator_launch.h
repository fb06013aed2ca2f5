/* A launch that has a collective call, a row operator, or the one and then the other. */
#ifndef WEFT_RUNTIME_ENQUEUE_OPERATOR_LAUNCH_H
#define WEFT_RUNTIME_ENQUEUE_OPERATOR_LAUNCH_H

#include "interpreter/abi/row_operator.h"
#include "weft.h"

typedef struct {
  const weft_call *call; /* or NULL */
  bool sums_by_rank;     /* its plan must add one rank after another, from rank 0 on */
  uint64_t signature;    /* of what the ranks must agree on, beyond the call and the operator's kind */

  row_operator kind;
  row_operands operands;
  uint64_t blocks; /* that the operator has work for */
} operator_launch;

#endif
