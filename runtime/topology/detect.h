/* Adds to a machine what libraries know of the host that the process runs on. Each is opened at run time, and its
 * absence gives ERROR_UNAVAILABLE. What the machine already holds stays as it is. One thread at a time may call
 * these. */
#ifndef WEFT_RUNTIME_TOPOLOGY_DETECT_H
#define WEFT_RUNTIME_TOPOLOGY_DETECT_H

#include "runtime/topology/machine.h"

/* From hwloc: the GPUs and NICs, the PCIe switches and NUMA nodes above them, and the cores of those nodes. */
status detect_pci_tree(machine *host);
/* From NVML: the GPUs, with their NVLinks and C2C links. It comes second, since it cannot say where a GPU is. */
status detect_gpu_links(machine *host);
/* From sysfs, which needs no library: the names and rates of those NICs that are known and whose link is up. */
status detect_nic_rates(machine *host);

/* The core that serves a GPU's interrupts, or NONE if that is not known or not one. `root` is what stands before /sys
 * and /proc. Any thread may call it. */
uint32_t detect_interrupt_core(const char *root, pci_address gpu);

/* NVML's number for a GPU, which CUDA_VISIBLE_DEVICES does not change, or -1. Any thread may call it. */
int detect_nvml_index(pci_address gpu);

#endif
