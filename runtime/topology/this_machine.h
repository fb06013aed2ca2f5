/* The description of the host that this process runs on: its topology file, if it has one, completed by hwloc, NVML
 * and sysfs. It is made at the first call that needs it, and lasts as long as the process. A GPU is named by its PCI
 * address, such as "0000:19:00.0", and the CPU back end passes an empty one. Any thread may call these functions. */
#ifndef WEFT_RUNTIME_TOPOLOGY_THIS_MACHINE_H
#define WEFT_RUNTIME_TOPOLOGY_THIS_MACHINE_H

#include <pthread.h>

#include "runtime/topology/nic_choice.h"

typedef struct {
  machine host;
  phrase file;                    /* the path of the topology file, or empty */
  phrase hwloc_error, nvml_error; /* why that library has added nothing, or empty */
} machine_survey;

/* A topology file that cannot be read is an error. A missing library is none, and what is lost is logged once. */
status this_machine(const machine_survey **result);

/* Whether the path between two GPUs is no farther than a level. */
status this_machine_is_within(const char *gpu, const char *other_gpu, path_kind level, bool *is_within);

/* A port that a transport could use. */
typedef struct {
  const char *name;
  const char *folder; /* in sysfs: that of its PCI function, or one within it. It may be NULL or absent */
  uint32_t merit;     /* as in a nic_offer */
} nic_candidate;

/* Chooses for a rank among 1 to MAX_NIC_OFFERS ports, by nic_choose, and gives the path from its GPU. */
status this_machine_choose_nic(const char *gpu, const nic_candidate *candidates, uint32_t count, uint32_t *chosen,
                               path_kind *path);

/* Binds a thread to those cores of the GPU's NUMA node that the caller may run on, if any such are known. It leaves out
 * the core that serves the GPU's interrupts, each of which would stop a thread that polls for tens of microseconds. */
void this_machine_keep_near(pthread_t thread, const char *gpu);

#endif
