#include "runtime/topology/pci.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/phrase.h"

static bool ends_folder(char c) { return c == '/' || !c; }

uint32_t pci_shared_depth(const char *a, const char *b) {
  uint32_t depth = 0;
  for (; *a && *a == *b; a++, b++) depth += *a != '/' && ends_folder(a[1]) && ends_folder(b[1]);
  return depth;
}

uint32_t pci_closeness(const char *gpu, const char *device) {
  char a[PATH_MAX], b[PATH_MAX];
  if (!*gpu || !realpath(phrase_of("/sys/bus/pci/devices/%s", gpu).text, a) || !realpath(device, b)) return 0;
  return pci_shared_depth(a, b);
}

/* The list reads "0-15,32-47". */
static void keep_listed(const char *list, const cpu_set_t *allowed, cpu_set_t *near) {
  for (char *end; *list >= '0' && *list <= '9'; list = end + (*end == ',')) {
    unsigned long first = strtoul(list, &end, 10), last = *end == '-' ? strtoul(end + 1, &end, 10) : first;
    for (; first <= last && first < CPU_SETSIZE; first++)
      if (CPU_ISSET(first, allowed)) CPU_SET(first, near);
  }
}

void pci_keep_near(pthread_t thread, const char *gpu) {
  char list[1024];
  cpu_set_t allowed, near;
  FILE *file = *gpu ? fopen(phrase_of("/sys/bus/pci/devices/%s/local_cpulist", gpu).text, "re") : NULL;
  if (!file) return;
  CPU_ZERO(&near);
  if (fgets(list, sizeof list, file) && sched_getaffinity(0, sizeof allowed, &allowed) == 0)
    keep_listed(list, &allowed, &near);
  fclose(file);
  if (CPU_COUNT(&near)) pthread_setaffinity_np(thread, sizeof near, &near);
}
