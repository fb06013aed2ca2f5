/* The fixed sizes of MSCCL++'s own executor. The reader, the writer and `weft check --target mscclpp` share them. */
#ifndef WEFT_FORMATS_MSCCLPP_LIMITS_H
#define WEFT_FORMATS_MSCCLPP_LIMITS_H

enum {
  MSCCLPP_MAX_BLOCK_THREADS = 1024,
  MSCCLPP_MAX_BLOCK_OPS = 64,
  MSCCLPP_MAX_BLOCK_TABLE = 16, /* channels, or remote buffers, of one type in a thread block */
  MSCCLPP_MAX_OP_CHANNELS = 8,
  MSCCLPP_MAX_OP_OPERANDS = 10, /* sources, and as many destinations */
  MSCCLPP_MAX_OP_SEMAPHORES = 16,
  MSCCLPP_MAX_RANK_BARRIERS = 16,
  MSCCLPP_REUSED_SCRATCH_BYTES = 64 << 20, /* all of a rank's scratch, in a plan with reuse_resources */
};

#endif
