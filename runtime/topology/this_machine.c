#include "runtime/topology/this_machine.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/topology/detect.h"
#include "runtime/topology/host.h"
#include "runtime/topology/topology_file.h"
#include "support/log.h"
#include "support/settings.h"

/* NVIDIA's daemon for virtual machines leaves the true PCI tree here, and NCCL reads it unasked. */
#define USUAL_FILE "/var/run/nvidia-topologyd/virtualTopology.xml"

/* These are written once, under the pthread_once of this_machine. */
static machine_survey survey;
static status survey_status;
static char survey_error[ERROR_MESSAGE_BYTES];

static status add_file(void) {
  const char *named = setting_value(SETTING_TOPOLOGY_FILE);
  if (!*named && access(USUAL_FILE, R_OK) != 0) return OK;

  const char *path = *named ? named : USUAL_FILE;
  survey.file = phrase_of("%s", path);
  status result = topology_file_read(path, &survey.host);
  if (result == OK && survey.host.parts.count == 0)
    log_line(log_warning_topic(LOG_TRANSPORT), "the topology file %s describes nothing, and so has no effect", path);
  if (result == OK) return OK;
  return FAIL(result, "%s cannot be used: %s",
              *named ? setting_name(SETTING_TOPOLOGY_FILE) : "the host's topology file", error_message());
}

/* Turns the absence of a library into a reason, which is kept. */
static status unless_unavailable(status detected, phrase *reason) {
  if (detected != ERROR_UNAVAILABLE) return detected;
  *reason = phrase_of("%s", error_message());
  return OK;
}

static void log_losses(void) {
  if (*survey.hwloc_error.text && *survey.file.text)
    log_line(LOG_TRANSPORT, "without hwloc, only the devices in %s are known: %s", survey.file.text,
             survey.hwloc_error.text);
  else if (*survey.hwloc_error.text)
    log_line(log_warning_topic(LOG_TRANSPORT),
             "without hwloc the PCI tree is not known, so no NIC or core counts as near a GPU, and GPUDirect is used "
             "only when asked for: %s",
             survey.hwloc_error.text);

  if (*survey.nvml_error.text)
    log_line(LOG_TRANSPORT, "without NVML, NVLinks and C2C links are known only from a topology file: %s",
             survey.nvml_error.text);
}

static status take_survey(void) {
  TRY(add_file());
  TRY(unless_unavailable(detect_pci_tree(&survey.host), &survey.hwloc_error));
  TRY(unless_unavailable(detect_gpu_links(&survey.host), &survey.nvml_error));
  TRY(detect_nic_rates(&survey.host));
  log_losses();
  return OK;
}

static void survey_once(void) {
  survey_status = take_survey();
  if (survey_status != OK) snprintf(survey_error, sizeof survey_error, "%s", error_message());
}

status this_machine(const machine_survey **result) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, survey_once);

  *result = &survey;
  return survey_status == OK ? OK : FAIL(survey_status, "%s", survey_error);
}

static uint32_t find_gpu(const machine_survey *known, const char *gpu) {
  return machine_find(&known->host, pci_address_parse(gpu));
}

status this_machine_is_within(const char *gpu, const char *other_gpu, path_kind level, bool *is_within) {
  /* The usual levels need no description. */
  *is_within = level == PATH_SYS || strcmp(gpu, other_gpu) == 0;
  if (*is_within || level == PATH_LOC) return OK;

  const machine_survey *known;
  TRY(this_machine(&known));
  *is_within = machine_path(&known->host, find_gpu(known, gpu), find_gpu(known, other_gpu)) <= level;
  return OK;
}

/* A device in software lies within no PCI function. */
static pci_address pci_address_of_folder(const char *link) {
  char folder[PATH_MAX];
  if (!link || !realpath(link, folder)) return NO_PCI_ADDRESS;

  for (char *slash = strrchr(folder, '/'); slash; slash = strrchr(folder, '/')) {
    pci_address address = pci_address_parse(slash + 1);
    if (address != NO_PCI_ADDRESS) return address;
    *slash = '\0';
  }
  return NO_PCI_ADDRESS;
}

status this_machine_choose_nic(const char *gpu, const nic_candidate *candidates, uint32_t count, uint32_t *chosen,
                               path_kind *path) {
  /* All NICs are equally near to a rank on the CPU, so it does without the description of the machine. */
  static const machine_survey nothing_known;
  const machine_survey *known = &nothing_known;
  if (*gpu) TRY(this_machine(&known));

  nic_offer offers[MAX_NIC_OFFERS] = {0};
  for (uint32_t i = 0; i < count; i++) {
    pci_address address = pci_address_of_folder(candidates[i].folder);
    offers[i] =
        (nic_offer){.part = machine_find_nic(&known->host, address, candidates[i].name), .merit = candidates[i].merit};
  }

  uint32_t own = find_gpu(known, gpu);
  *chosen = nic_choose(&known->host, own, host_local_rank(), offers, count);
  *path = machine_path(&known->host, own, offers[*chosen].part);
  return OK;
}

static void keep_cores_of(const machine_part *cpu, cpu_set_t *cores) {
  if (!cpu) return;

  cpu_set_t near;
  CPU_AND(&near, cores, &cpu->cores);
  if (CPU_COUNT(&near) > 0) *cores = near;
}

/* With fewer cores, the thread would have no choice but that of the thread which makes the calls. */
static void leave_out_core(uint32_t core, cpu_set_t *cores) {
  enum { MIN_CORES = 3 };
  if (core < CPU_SETSIZE && CPU_COUNT(cores) >= MIN_CORES) CPU_CLR(core, cores);
}

void this_machine_keep_near(pthread_t thread, const char *gpu) {
  if (*gpu == '\0') return;

  const machine_survey *known;
  if (this_machine(&known) != OK) {
    log_line(log_warning_topic(LOG_TRANSPORT), "a thread cannot be kept near GPU %s: %s", gpu, error_message());
    return;
  }

  cpu_set_t chosen;
  if (sched_getaffinity(0, sizeof chosen, &chosen) != 0) return;

  keep_cores_of(machine_cpu_of(&known->host, find_gpu(known, gpu)), &chosen);
  leave_out_core(detect_interrupt_core("", pci_address_parse(gpu)), &chosen);
  pthread_setaffinity_np(thread, sizeof chosen, &chosen);
}
