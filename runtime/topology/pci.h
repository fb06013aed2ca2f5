/* Finds the NICs and the cores that are near a GPU, from sysfs. A GPU is named by its PCI address, such as
 * "0000:19:00.0". The CPU back end passes an empty address, to which nothing is near. Any thread may call these. */
#ifndef WEFT_RUNTIME_TOPOLOGY_PCI_H
#define WEFT_RUNTIME_TOPOLOGY_PCI_H

#include <pthread.h>

#include "support/common.h"

/* Devices behind one PCIe switch share at least this many folders: /sys/devices/<host bridge>/<root port>. */
enum { PCI_SAME_SWITCH = 4 };

/* Counts the leading folders that two paths have in common. A device's path under /sys/devices lists the bridges that
 * lead to it, so the more two devices share, the nearer they are. */
uint32_t pci_shared_depth(const char *first_path, const char *second_path);
/* The shared depth of a GPU and a device, whose path may be a symbolic link. It is 0 if either cannot be found. */
uint32_t pci_closeness(const char *gpu, const char *device_path);

/* Binds a thread to those of the GPU's local cores that the caller may run on. If there are none, it does nothing. */
void pci_keep_near(pthread_t thread, const char *gpu);

#endif
