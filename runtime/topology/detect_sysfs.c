/* The names and rates of NICs, and the interrupts of GPUs, from the folders of their PCI functions. */
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/topology/detect.h"

/* Where a kind of device keeps its facts, from the folder that has its name. */
typedef struct {
  const char *folders;
  const char *state_file, *state_when_up;
  const char *rate_file;
  double units_in_gigabit;
} device_class;

/* An RDMA device comes first, since the transports know a NIC by that name. */
static const device_class classes[] = {
    {.folders = "infiniband/*",
     .state_file = "ports/1/state",
     .state_when_up = "ACTIVE",
     .rate_file = "ports/1/rate",
     .units_in_gigabit = 1},
    {.folders = "net/*",
     .state_file = "operstate",
     .state_when_up = "up",
     .rate_file = "speed",
     .units_in_gigabit = 1000},
};

/* It is empty if the file cannot be read. */
static phrase first_line(const char *folder, const char *name) {
  phrase line = {""};
  FILE *file = fopen(phrase_of("%s/%s", folder, name).text, "re");
  if (!file) return line;

  if (!fgets(line.text, sizeof line.text, file)) line.text[0] = '\0';
  fclose(file);
  return line;
}

static status read_device(machine *host, uint32_t nic, const device_class *kind, const char *folder) {
  if (!strstr(first_line(folder, kind->state_file).text, kind->state_when_up)) return OK;

  double gigabits = strtod(first_line(folder, kind->rate_file).text, NULL) / kind->units_in_gigabit;
  if (gigabits > 0) host->parts.at[nic].port_rate = gigabits / CHAR_BIT;
  return host->parts.at[nic].name ? OK : machine_name_nic(host, nic, strrchr(folder, '/') + 1);
}

static status read_class(machine *host, uint32_t nic, const device_class *kind) {
  phrase address = pci_address_text(host->parts.at[nic].address);
  glob_t found = {0};
  bool exists = glob(phrase_of("/sys/bus/pci/devices/%s/%s", address.text, kind->folders).text, 0, NULL, &found) == 0;

  status result = exists ? read_device(host, nic, kind, found.gl_pathv[0]) : OK;
  globfree(&found);
  return result;
}

status detect_nic_rates(machine *host) {
  for (uint32_t nic = 0; nic < host->parts.count; nic++) {
    const machine_part *part = &host->parts.at[nic];
    if (part->kind != PART_NIC || !pci_address_is_known(part->address)) continue;
    for (size_t i = 0; i < COUNT_OF(classes) && part->port_rate == 0; i++) TRY(read_class(host, nic, &classes[i]));
  }
  return OK;
}

/* NVIDIA's driver has several interrupts, of which the first takes nearly all. */
static uint32_t first_interrupt_of(const char *root, pci_address gpu) {
  glob_t found = {0};
  uint32_t first = NONE;
  glob(phrase_of("%s/sys/bus/pci/devices/%s/msi_irqs/*", root, pci_address_text(gpu).text).text, 0, NULL, &found);
  for (size_t i = 0; i < found.gl_pathc; i++)
    first = min_u32(first, (uint32_t)strtoul(strrchr(found.gl_pathv[i], '/') + 1, NULL, 10));
  globfree(&found);
  return first;
}

uint32_t detect_interrupt_core(const char *root, pci_address gpu) {
  const phrase folder = phrase_of("%s/proc/irq/%u", root, first_interrupt_of(root, gpu));
  const phrase cores = first_line(folder.text, "effective_affinity_list");

  char *end;
  const unsigned long core = strtoul(cores.text, &end, 10);
  return end != cores.text && *end == '\n' ? (uint32_t)core : NONE;
}
