/* An exchange with experts. Only this folder and its tests look inside. */
#ifndef WEFT_RUNTIME_INFERENCE_EXPERTS_H
#define WEFT_RUNTIME_INFERENCE_EXPERTS_H

#include "kernels/experts.h"
#include "weft.h"

struct weft_experts {
  weft_comm *comm;
  const weft_plan *plan; /* or NULL; the communicator keeps it */
  expert_operands shape; /* it lacks the buffers and the tokens */
  uint64_t signature;    /* of that shape */
  char *sent, *received; /* the two buffers of the alltoalls */
};

#endif
