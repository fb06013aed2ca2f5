/* The kernels that run any launch. */
#include "interpreter/cuda/general/interpreter.cuh"

ENTRY_POINT(weft_general, KERNEL_THREADS, launch, given) { interpret<KERNEL_GENERAL>(given); }

/* It has a copy of the interpreter, so that tracing and rows cost the others nothing. */
ENTRY_POINT(weft_indexed, KERNEL_THREADS, launch, given) {
  await_earlier_kernel();
  const launch &own = given.shared_launch ? given.shared_launch[blockIdx.y] : given;
  begin_indexed(own);
  if (own.item_count || own.p2p_lists) interpret<KERNEL_INDEXED>(given);
  end_indexed();
}
