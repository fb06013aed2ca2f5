#include "runtime/topology/pci.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/phrase.h"

#define PCI_DEVICES "/sys/bus/pci/devices"

enum { MAX_CORE_LIST_BYTES = 1024 };

static bool ends_name(char character) { return character == '/' || character == '\0'; }

uint32_t pci_shared_depth(const char *first_path, const char *second_path) {
  uint32_t depth = 0;
  for (size_t i = 0; first_path[i] != '\0' && first_path[i] == second_path[i]; i++) {
    /* A folder counts only if its name ends here in both paths: "pci0000:17" is not "pci0000:170". */
    bool both_names_end = ends_name(first_path[i + 1]) && ends_name(second_path[i + 1]);
    if (first_path[i] != '/' && both_names_end) depth++;
  }
  return depth;
}

uint32_t pci_closeness(const char *gpu, const char *device_path) {
  if (*gpu == '\0') return 0;

  char real_gpu_path[PATH_MAX], real_device_path[PATH_MAX];
  if (!realpath(phrase_of(PCI_DEVICES "/%s", gpu).text, real_gpu_path)) return 0;
  if (!realpath(device_path, real_device_path)) return 0;
  return pci_shared_depth(real_gpu_path, real_device_path);
}

/* Adds the cores of a list such as "0-15,32-47" to a set. */
static void parse_core_list(const char *list, cpu_set_t *cores) {
  while (*list >= '0' && *list <= '9') {
    char *end;
    unsigned long first = strtoul(list, &end, 10);
    unsigned long last = first;
    if (*end == '-') last = strtoul(end + 1, &end, 10);

    for (unsigned long core = first; core <= last && core < CPU_SETSIZE; core++) CPU_SET(core, cores);
    list = *end == ',' ? end + 1 : end;
  }
}

/* The set is empty if sysfs does not say. */
static void read_local_cores(const char *gpu, cpu_set_t *cores) {
  CPU_ZERO(cores);
  FILE *file = fopen(phrase_of(PCI_DEVICES "/%s/local_cpulist", gpu).text, "re");
  if (!file) return;

  char list[MAX_CORE_LIST_BYTES];
  if (fgets(list, sizeof list, file)) parse_core_list(list, cores);
  fclose(file);
}

void pci_keep_near(pthread_t thread, const char *gpu) {
  if (*gpu == '\0') return;

  cpu_set_t allowed, local, chosen;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  read_local_cores(gpu, &local);

  CPU_AND(&chosen, &allowed, &local);
  if (CPU_COUNT(&chosen) > 0) pthread_setaffinity_np(thread, sizeof chosen, &chosen);
}
