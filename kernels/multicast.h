/* The sums that weft leaves to an NVSwitch. */
#ifndef WEFT_KERNELS_MULTICAST_H
#define WEFT_KERNELS_MULTICAST_H

#include "kernels/types.h"

/* A row is X(element type, reduction). PTX's multimem.ld_reduce has no product, no 8-bit integers, and no minimum or
 * maximum of f32 or f64. It has fp8 only in code for one particular GPU. It does have a minimum and a maximum of 16-bit
 * floats, but does not promise that they prefer a number to a NaN, as weft's do. */
// clang-format off
#define SWITCH_REDUCTIONS(X) \
  X(TYPE_F16, REDUCE_SUM) X(TYPE_BF16, REDUCE_SUM) X(TYPE_F32, REDUCE_SUM) X(TYPE_F64, REDUCE_SUM) \
  X(TYPE_I32, REDUCE_SUM) X(TYPE_I32, REDUCE_MIN) X(TYPE_I32, REDUCE_MAX) \
  X(TYPE_U32, REDUCE_SUM) X(TYPE_U32, REDUCE_MIN) X(TYPE_U32, REDUCE_MAX) \
  X(TYPE_I64, REDUCE_SUM) X(TYPE_I64, REDUCE_MIN) X(TYPE_I64, REDUCE_MAX) \
  X(TYPE_U64, REDUCE_SUM) X(TYPE_U64, REDUCE_MIN) X(TYPE_U64, REDUCE_MAX)
// clang-format on

#define IS_SWITCH_REDUCTION(TYPE, HOW) || (type == (TYPE) && how == (HOW))
SHARED_INLINE bool switch_can_reduce(uint32_t type, uint32_t how) {
  return false SWITCH_REDUCTIONS(IS_SWITCH_REDUCTION);
}
#undef IS_SWITCH_REDUCTION

#endif
