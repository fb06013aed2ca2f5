/* ncclCommQueryProperties. */
#include <string.h>

#include "runtime/base/api.h"
#include "runtime/comm/comm.h"
#include "runtime/nccl/layer.h"
#include "runtime/topology/detect.h"

static nccl_properties properties_of(const weft_comm *comm) {
  weft_comm_info info = {.size = sizeof info};
  weft_comm_describe(comm, &info);

  return (nccl_properties){.rank = info.rank,
                           .ranks = info.ranks,
                           .device = info.device < 0 ? 0 : info.device, /* as in ncclCommCuDevice */
                           .nvml_device = detect_nvml_index(pci_address_parse(comm_device(comm)->pci_address)),
                           .teams = (int)info.hosts,
                           .has_puts = !comm_shares_launch(comm),
                           .identity = info.identity};
}

/* The caller's struct is as long as its version of NCCL has it, which may be shorter or longer than weft's. */
static status query_properties(handle *nccl_comm, nccl_properties *properties) {
  enum { HEADER_BYTES = offsetof(nccl_properties, rank) };
  REQUIRE(properties);
  if (properties->size < HEADER_BYTES || properties->magic != CONFIG_MAGIC)
    return FAIL(ERROR_UNAVAILABLE, "the properties were not set up by NCCL_COMM_PROPERTIES_INITIALIZER");

  TRY(handle_enter_even_if_revoked(nccl_comm));
  const nccl_properties known = properties_of(nccl_comm->comm);
  handle_leave(nccl_comm);

  char *fields = (char *)properties + HEADER_BYTES;
  memset(fields, 0, properties->size - HEADER_BYTES);
  memcpy(fields, (const char *)&known + HEADER_BYTES, min_u64(properties->size, sizeof known) - HEADER_BYTES);
  return OK;
}

nccl_result ncclCommQueryProperties(handle *nccl_comm, nccl_properties *properties) {
  return REPORT_RESULT(query_properties(nccl_comm, properties));
}
