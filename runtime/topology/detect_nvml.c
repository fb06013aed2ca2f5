/* The links of the GPUs, from NVML. */
#include "runtime/topology/detect.h"
#include "runtime/topology/nvml.h"
#include "support/library.h"

// clang-format off
#define NVML_FUNCTIONS(X) \
  X(nvmlInit_v2) X(nvmlShutdown) X(nvmlErrorString) X(nvmlDeviceGetCount_v2) X(nvmlDeviceGetHandleByIndex_v2) \
  X(nvmlDeviceGetPciInfo_v3) X(nvmlDeviceGetNvLinkState) X(nvmlDeviceGetNvLinkRemoteDeviceType) \
  X(nvmlDeviceGetNvLinkRemotePciInfo_v2) X(nvmlDeviceGetFieldValues)
// clang-format on

static _Thread_local struct { NVML_FUNCTIONS(LIBRARY_POINTER) } nvml;

#define LIBRARY_FUNCTION(function) {#function, (void **)&nvml.function},

/* Twice the links of an H100 or a B200. NVML refuses to speak of a link that a GPU does not have. */
enum { MAX_LINKS = 36 };

static pci_address address_of(const nvml_pci_info *pci) {
  return pci_address_of(pci->domain, (uint8_t)pci->bus, (uint8_t)pci->slot, 0);
}

/* Gives NO_PCI_ADDRESS for a link that is absent or down, or that leads to a CPU. */
static pci_address target_of(nvml_device device, uint32_t link) {
  int state, remote;
  if (nvml.nvmlDeviceGetNvLinkState(device, link, &state) != NVML_OK || state != NVML_LINK_ACTIVE)
    return NO_PCI_ADDRESS;
  if (nvml.nvmlDeviceGetNvLinkRemoteDeviceType(device, link, &remote) != NVML_OK) return NO_PCI_ADDRESS;

  /* A virtual machine does not see its NVSwitches, so their addresses mean nothing. */
  if (remote == NVML_REMOTE_SWITCH) return NVSWITCH;

  nvml_pci_info pci;
  if (remote != NVML_REMOTE_GPU || nvml.nvmlDeviceGetNvLinkRemotePciInfo_v2(device, link, &pci) != NVML_OK)
    return NO_PCI_ADDRESS;
  return address_of(&pci);
}

static status add_nvlinks(machine *host, nvml_device device, uint32_t gpu) {
  for (uint32_t link = 0; link < MAX_LINKS; link++) {
    nvlink_bundle one = {.gpu = gpu, .target = target_of(device, link), .count = 1};
    if (one.target != NO_PCI_ADDRESS) TRY(machine_add_nvlinks(host, one));
  }
  return OK;
}

static bool has_c2c(nvml_device device) {
  nvml_field links = {.field = NVML_FIELD_C2C_LINK_COUNT};
  bool is_known = nvml.nvmlDeviceGetFieldValues(device, 1, &links) == NVML_OK && links.result == NVML_OK;
  return is_known && links.value.count > 0;
}

/* A GPU that the process may not open is passed over. */
static status add_gpu(machine *host, uint32_t index) {
  nvml_device device;
  nvml_pci_info pci;
  if (nvml.nvmlDeviceGetHandleByIndex_v2(index, &device) != NVML_OK) return OK;
  if (nvml.nvmlDeviceGetPciInfo_v3(device, &pci) != NVML_OK) return OK;

  uint32_t gpu;
  TRY(machine_add_device(host, NONE, PART_GPU, address_of(&pci), &gpu));
  machine_part *part = &host->parts.at[gpu];
  part->lists_nvlinks = true;
  if (has_c2c(device)) part->has_c2c = true;
  if (!part->model) part->model = gpu_model_of_device(VENDOR_NVIDIA, pci.device_id >> NVML_DEVICE_ID_SHIFT);
  return machine_nvlink_count(host, gpu) == 0 ? add_nvlinks(host, device, gpu) : OK;
}

static status check(nvml_result result) {
  return result == NVML_OK ? OK : FAIL(ERROR_UNAVAILABLE, "NVML says: %s", nvml.nvmlErrorString(result));
}

static status add_gpus(machine *host) {
  uint32_t count;
  TRY(check(nvml.nvmlDeviceGetCount_v2(&count)));
  for (uint32_t index = 0; index < count; index++) TRY(add_gpu(host, index));
  return OK;
}

/* NVML counts its users, so shutting it down afterwards does not disturb a program that uses it too. */
static status start_nvml(void) {
  const library_function functions[] = {NVML_FUNCTIONS(LIBRARY_FUNCTION)};
  TRY(library_open("libnvidia-ml.so.1", functions, COUNT_OF(functions)));
  return check(nvml.nvmlInit_v2());
}

status detect_gpu_links(machine *host) {
  TRY(start_nvml());
  status result = add_gpus(host);
  nvml.nvmlShutdown();
  return result;
}

static bool is_at(uint32_t index, pci_address gpu) {
  nvml_device device;
  nvml_pci_info pci;
  return nvml.nvmlDeviceGetHandleByIndex_v2(index, &device) == NVML_OK &&
         nvml.nvmlDeviceGetPciInfo_v3(device, &pci) == NVML_OK && address_of(&pci) == gpu;
}

int detect_nvml_index(pci_address gpu) {
  if (gpu == NO_PCI_ADDRESS || start_nvml() != OK) return -1;

  uint32_t count, index = 0;
  if (nvml.nvmlDeviceGetCount_v2(&count) != NVML_OK) count = 0;
  while (index < count && !is_at(index, gpu)) index++;
  nvml.nvmlShutdown();
  return index < count ? (int)index : -1;
}
