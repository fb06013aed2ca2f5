/* How far apart two devices of a host are, in NCCL's terms, and the settings that limit what may cross such a path.
 * Any thread may call these functions. */
#ifndef WEFT_RUNTIME_TOPOLOGY_PATH_H
#define WEFT_RUNTIME_TOPOLOGY_PATH_H

#include "support/common.h"
#include "support/status.h"

/* From nearest to farthest. A level is the farthest kind that is allowed. weft finds no path of the kinds NVB, C2C and
 * PXN, but sites name them as levels. */
typedef enum {
  PATH_LOC, /* the same device */
  PATH_NVL, /* NVLink, direct or through an NVSwitch */
  PATH_NVB,
  PATH_C2C,
  PATH_PIX, /* one PCIe switch */
  PATH_PXB, /* several PCIe switches */
  PATH_P2C, /* from a GPU over its C2C link, to a NIC of that CPU */
  PATH_PXN,
  PATH_PHB, /* through the CPU of one NUMA node */
  PATH_SYS, /* between NUMA nodes, or not known */
  PATH_KINDS
} path_kind;

extern const char *const path_names[PATH_KINDS];

/* The farthest that two GPUs may be apart and still use each other's memory, by WEFT_P2P_LEVEL. */
status path_p2p_level(path_kind *level);
/* The farthest that a NIC may be from a GPU and still use its memory, by WEFT_GPU_DIRECT. No NIC is nearer than
 * PATH_PIX, so a lower level turns GPUDirect off. */
status path_gpu_direct_level(path_kind *level);

#endif
