#include "support/settings.h"

#include <stdlib.h>

#include "support/parse.h"

const setting settings[SETTING_COUNT] = {
    [SETTING_BACKEND] = {"WEFT_BACKEND", "auto", "auto, cpu or cuda; auto takes cuda where there is a GPU"},
    [SETTING_BLOCKS] = {"WEFT_BLOCKS", "0", "most thread blocks (on the CPU, threads) for a rank; 0 lets weft choose"},
    [SETTING_TIMEOUT] = {"WEFT_TIMEOUT", "600", "seconds that one wait may last"},
    [SETTING_SCRATCH_BYTES] = {"WEFT_SCRATCH_BYTES", "64M", "staging memory of each rank"},
    [SETTING_SLICE_BYTES] = {"WEFT_SLICE_BYTES", "0", "most bytes of a chunk in one pass; 0 lets weft choose"},
    [SETTING_CPU_PATH] = {"WEFT_CPU_PATH", "auto", "auto, portable, avx2 or avx512"},
    [SETTING_PLANS] = {"WEFT_PLANS", "", "files and folders of plans to try first, separated by colons"},
    [SETTING_MSCCL_FILES] = {"MSCCL_XML_FILES", "", "more plan files, tried after those"},
    [SETTING_MSCCL_FOLDER] = {"MSCCL_ALGO_DIR", "", "a folder of plans, tried after those"},
    [SETTING_TUNING] = {"WEFT_TUNING", "", "a table from weft tune, which outranks that order"},
    [SETTING_PROTOCOL] = {"WEFT_PROTOCOL", "auto", "auto, packets, bulk, or as-written for no optimiser"},
    [SETTING_STRICT] = {"WEFT_STRICT", "0", "1 makes it an error when none of those plans fits a call"},
    [SETTING_LOG] = {"WEFT_LOG", "0", "selection, transport or compiler: what to explain on standard error"},
    [SETTING_TRANSPORT] = {"WEFT_TRANSPORT", "auto", "auto, memory, tcp, verbs or the path of a plugin"},
    [SETTING_INTERFACE] = {"WEFT_SOCKET_IFNAME", "lo", "the network interface to listen on; several hosts must set it"},
    [SETTING_IB_HCA] = {"WEFT_IB_HCA", "", "the RDMA device, or DEVICE:PORT; otherwise the active one nearest the GPU"},
    [SETTING_IB_GID] = {"WEFT_IB_GID_INDEX", "", "its address; otherwise RoCE v2 with IPv4 is preferred"},
    [SETTING_IB_TIMEOUT] = {"WEFT_IB_TIMEOUT", "20",
                            "a packet is sent again after 4 microseconds times 2 to this power"},
    [SETTING_IB_RETRIES] = {"WEFT_IB_RETRIES", "6", "so many times, up to 7"},
    [SETTING_IB_PKEY] = {"WEFT_IB_PKEY_INDEX", "0", "the partition, by its place in the port's table"},
    [SETTING_IB_SERVICE_LEVEL] = {"WEFT_IB_SERVICE_LEVEL", "0", "0 to 15"},
    [SETTING_IB_TRAFFIC_CLASS] = {"WEFT_IB_TRAFFIC_CLASS", "0", "0 to 255"},
    [SETTING_GPU_DIRECT] = {"WEFT_GPU_DIRECT", "auto",
                            "whether the NIC uses GPU memory: 0, 1, or auto for one behind the same PCIe switch"},
};

const char *setting_value(setting_id id) {
  const char *value = getenv(settings[id].name);
  return value && *value ? value : settings[id].fallback;
}

status setting_number(setting_id id, uint64_t least, uint64_t most, uint64_t *value) {
  return parse_number(settings[id].name, setting_value(id), least, most, value);
}
