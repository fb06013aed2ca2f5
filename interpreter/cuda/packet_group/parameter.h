/* What the packet_group kernel gets beyond its parameter, which is a `launch`.
 *
 * The kernel runs a fused group whose members all move only packets, in one pass. The host decodes each member as for
 * the packet kernel, and cuts it into tasks. A task is one lane on one piece of every chunk, and needs one warp and no
 * barrier. So a block runs many members at once. Where the ranks do not agree on the group, the bytecode runs.
 *
 *     after the work list:    tasks | for each member, as much of a packet_parameter as it takes
 *     dynamic shared memory:  as in the general kernel | for each warp, room for the longest of those
 *
 * The tasks of a member wait for each other, so no warp may get two of them. */
#ifndef WEFT_INTERPRETER_CUDA_PACKET_GROUP_PARAMETER_H
#define WEFT_INTERPRETER_CUDA_PACKET_GROUP_PARAMETER_H

#include "interpreter/cuda/packet/parameter.h"

enum { PIECE_BYTES = WARP_THREADS * PACKET_DATA_BYTES };

typedef struct {
  uint32_t call_start;        /* in bytes from the first task */
  uint32_t first_offset, end; /* of its pieces in a chunk */
  uint16_t stride_pieces;     /* from one of them to the next */
  uint8_t call_vectors;       /* the length of its call */
  uint8_t lane : 4;
  uint8_t arithmetic : 3; /* a packet_arithmetic */
  uint8_t has_several_pieces : 1;
} packet_task;

#endif
