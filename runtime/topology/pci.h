/* What lies near a GPU. A GPU is named by its PCI address; with an empty one, nothing is near. */
#ifndef WEFT_RUNTIME_TOPOLOGY_PCI_H
#define WEFT_RUNTIME_TOPOLOGY_PCI_H

#include <pthread.h>

#include "support/common.h"

/* The folders that two devices' paths under /sys/devices share. Behind one root port they share at least so many. */
enum { PCI_SAME_SWITCH = 4 };
uint32_t pci_shared_depth(const char *a, const char *b);
/* The same for a GPU and a path that may be a link. */
uint32_t pci_closeness(const char *gpu, const char *device);

/* Confines a thread to the GPU's own cores, as far as it is allowed any. */
void pci_keep_near(pthread_t thread, const char *gpu);

#endif
