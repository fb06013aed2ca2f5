/* Stands in for libnvidia-ml.so.1. Its four GPUs are on the buses 0x13, 0x17, 0x81 and 0x82. */
#include <stddef.h>

#include "runtime/topology/nvml.h"

enum { INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, LINKS = 3, SWITCH = 0xff };

/* A link leads to a bus or to SWITCH, and is down if that is 0. */
static struct nvml_device {
  uint32_t bus, c2c_links, links[LINKS];
} gpus[] = {{.bus = 0x13, .links = {0x17, 0, 0x17}},
            {.bus = 0x17, .links = {0x13, 0x13}},
            {.bus = 0x81, .c2c_links = 10, .links = {SWITCH, SWITCH, SWITCH}},
            {.bus = 0x82, .links = {SWITCH}}};

enum { GPUS = sizeof gpus / sizeof *gpus };

nvml_result nvmlInit_v2(void) { return NVML_OK; }
nvml_result nvmlShutdown(void) { return NVML_OK; }

const char *nvmlErrorString(nvml_result result) { return result == NVML_OK ? "Success" : "Failure"; }

/* The first GPU is another container's. */
nvml_result nvmlDeviceGetCount_v2(uint32_t *count) {
  *count = 1 + GPUS;
  return NVML_OK;
}

nvml_result nvmlDeviceGetHandleByIndex_v2(uint32_t index, nvml_device *device) {
  *device = index > 0 ? &gpus[index - 1] : NULL;
  return *device ? NVML_OK : NO_PERMISSION;
}

nvml_result nvmlDeviceGetPciInfo_v3(nvml_device device, nvml_pci_info *pci) {
  *pci = (nvml_pci_info){.bus = device->bus};
  return NVML_OK;
}

nvml_result nvmlDeviceGetNvLinkState(nvml_device device, uint32_t link, int *state) {
  if (link >= LINKS) return INVALID_ARGUMENT;
  *state = device->links[link] != 0;
  return NVML_OK;
}

nvml_result nvmlDeviceGetNvLinkRemoteDeviceType(nvml_device device, uint32_t link, int *type) {
  *type = device->links[link] == SWITCH ? NVML_REMOTE_SWITCH : NVML_REMOTE_GPU;
  return NVML_OK;
}

nvml_result nvmlDeviceGetNvLinkRemotePciInfo_v2(nvml_device device, uint32_t link, nvml_pci_info *pci) {
  *pci = (nvml_pci_info){.bus = device->links[link]};
  return pci->bus == SWITCH ? NOT_SUPPORTED : NVML_OK;
}

/* The value of a field that fails means nothing. */
nvml_result nvmlDeviceGetFieldValues(nvml_device device, int count, nvml_field *fields) {
  for (int i = 0; i < count; i++) {
    fields[i].result = fields[i].field == NVML_FIELD_C2C_LINK_COUNT && device->c2c_links ? NVML_OK : NOT_SUPPORTED;
    fields[i].value.count = fields[i].result == NVML_OK ? device->c2c_links : UINT32_MAX;
  }
  return NVML_OK;
}
