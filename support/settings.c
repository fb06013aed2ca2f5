#include "support/settings.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/parse.h"

const setting settings[SETTING_COUNT] = {
    [SETTING_BACKEND] = {"WEFT_BACKEND", "auto", "auto, cpu or cuda; auto takes cuda where there is a GPU"},
    [SETTING_BLOCKS] = {"WEFT_BLOCKS", "0", "most thread blocks (on the CPU, threads) for a rank; 0 lets weft choose"},
    [SETTING_OVERLAP] = {"WEFT_OVERLAP", "1", "communicators that may run at once on a GPU, and so share its blocks"},
    [SETTING_TIMEOUT] = {"WEFT_TIMEOUT", "600", "seconds that one wait may last"},
    [SETTING_DEADLINE] = {"WEFT_DEADLINE", "fail", "what a call does then: fail, or report and wait on"},
    [SETTING_SCRATCH_BYTES] = {"WEFT_SCRATCH_BYTES", "64M", "staging memory of each rank"},
    [SETTING_SLICE_BYTES] = {"WEFT_SLICE_BYTES", "0", "most bytes of a chunk in one pass; 0 lets weft choose"},
    [SETTING_CPU_PATH] = {"WEFT_CPU_PATH", "auto", "auto, portable, avx2, avx512 or neon"},
    [SETTING_CROSS_MEMORY] = {"WEFT_CROSS_MEMORY", "auto",
                              "whether CPU processes copy straight between plain buffers: 0, 1, or auto where faster"},
    [SETTING_PLANS] = {"WEFT_PLANS", "", "files and folders of plans to try first, separated by colons"},
    [SETTING_MSCCL_FILES] = {"MSCCL_XML_FILES", "", "more plan files, tried after those"},
    [SETTING_MSCCL_FOLDER] = {"MSCCL_ALGO_DIR", "", "a folder of plans, tried after those"},
    [SETTING_TUNING] = {"WEFT_TUNING", "", "a table from weft tune, which outranks that order"},
    [SETTING_SYNTHESIS_FOLDER] = {"WEFT_SYNTHESIS_DIR", "",
                                  "has a communicator synthesise plans for its machine, and keep them there"},
    [SETTING_PROTOCOL] = {"WEFT_PROTOCOL", "auto", "auto, packets, bulk, or as-written for no optimiser"},
    [SETTING_STRICT] = {"WEFT_STRICT", "0", "1 makes it an error when none of those plans fits a call"},
    [SETTING_BATCH_INVARIANT] = {"WEFT_BATCH_INVARIANT", "0",
                                 "1 gives an element the same bits at any count and place in the buffer"},
    [SETTING_ACCUMULATE_F32] = {"WEFT_ACCUMULATE_F32", "0", "1 sums 16-bit and 8-bit floats in f32, and rounds once"},
    [SETTING_NVLS] = {"WEFT_NVLS", "0", "1 runs switch steps as multicast (NVLS), which no real GPU has run yet"},
    [SETTING_GRAPH_REGISTER] = {"WEFT_GRAPH_REGISTER", "1", "0 keeps a captured call from registering its buffers"},
    [SETTING_LOG] = {"WEFT_LOG", "0",
                     "what to say on standard error: errors, calls, selection, transport, compiler, bytecode"},
    [SETTING_TRACE] = {"WEFT_TRACE", "", "a file for a trace of every step, in Chrome's format"},
    [SETTING_TRACE_DETAIL] = {"WEFT_TRACE_DETAIL", "steps", "steps, or phases to time only entry, moves and exit"},
    [SETTING_RECORDER] = {"WEFT_RECORDER", "4096", "calls that the flight recorder keeps; 0 turns it off"},
    [SETTING_DUMP_FOLDER] = {"WEFT_DUMP_DIR", "", "where it dumps them on a failure, a stall or a request"},
    [SETTING_HOOKS] = {"WEFT_HOOKS", "", "the path of a plugin that sees each call, and may choose its plan"},
    [SETTING_TRANSPORT] = {"WEFT_TRANSPORT", "auto", "auto, memory, tcp, verbs, nccl-plugin or the path of a plugin"},
    [SETTING_NETWORK] = {"WEFT_NETWORK", "auto",
                         "what that auto takes between hosts: auto, tcp, verbs or a net plugin's name"},
    [SETTING_NET_PLUGIN] = {"NCCL_NET_PLUGIN", "", "NCCL's net plugins to try in place of libnccl-net.so, or none"},
    [SETTING_TUNER_PLUGIN] = {"NCCL_TUNER_PLUGIN", "", "NCCL's tuner plugin in place of libnccl-tuner.so, or none"},
    [SETTING_PROFILER_PLUGIN] = {"NCCL_PROFILER_PLUGIN", "",
                                 "NCCL's profiler plugin in place of libnccl-profiler.so, or none"},
    [SETTING_ENV_PLUGIN] = {"NCCL_ENV_PLUGIN", "", "NCCL's env plugin in place of libnccl-env.so, or none"},
    [SETTING_HOST_ID] = {"WEFT_HOST_ID", "", "a name; ranks with different ones count as different hosts"},
    [SETTING_INTERFACE] = {"WEFT_SOCKET_IFNAME", "lo",
                           "the interface to listen on, or patterns; several hosts must set it"},
    [SETTING_FAMILY] = {"WEFT_SOCKET_FAMILY", "auto", "AF_INET, AF_INET6, or auto to prefer the first"},
    [SETTING_IB_HCA] = {"WEFT_IB_HCA", "",
                        "RDMA devices, as patterns of DEVICE or DEVICE:PORT; the nearest active one is used"},
    [SETTING_IB_GID] = {"WEFT_IB_GID_INDEX", "", "its address; otherwise RoCE v2 with IPv4 is preferred"},
    [SETTING_IB_FAMILY] = {"WEFT_IB_ADDR_FAMILY", "auto", "the family to prefer: AF_INET, AF_INET6, or auto"},
    [SETTING_IB_RANGE] = {"WEFT_IB_ADDR_RANGE", "", "the addresses to prefer, as ADDRESS/BITS"},
    [SETTING_IB_ROCE_VERSION] = {"WEFT_IB_ROCE_VERSION", "", "the version of RoCE to prefer: 1 or 2"},
    [SETTING_IB_TIMEOUT] = {"WEFT_IB_TIMEOUT", "20",
                            "a packet is sent again after 4 microseconds times 2 to this power"},
    [SETTING_IB_RETRIES] = {"WEFT_IB_RETRIES", "6", "so many times, up to 7"},
    [SETTING_IB_PKEY] = {"WEFT_IB_PKEY_INDEX", "0", "the partition, by its place in the port's table"},
    [SETTING_IB_SERVICE_LEVEL] = {"WEFT_IB_SERVICE_LEVEL", "0", "0 to 15"},
    [SETTING_IB_TRAFFIC_CLASS] = {"WEFT_IB_TRAFFIC_CLASS", "0", "0 to 255"},
    [SETTING_IB_CREDIT_CLASS] = {"WEFT_IB_CREDIT_CLASS", "", "another traffic class for credits"},
    [SETTING_IB_QUEUE_PAIRS] = {"WEFT_IB_QUEUE_PAIRS", "1", "the queue pairs that carry a link's data, up to 32"},
    [SETTING_IB_SPLIT] = {"WEFT_IB_SPLIT", "0", "1 splits each write over them; with 0 they take turns"},
    [SETTING_IB_RELAXED_ORDERING] = {"WEFT_IB_RELAXED_ORDERING", "1", "0 keeps PCIe from reordering the NIC's writes"},
    [SETTING_IB_PACKETS] = {"WEFT_IB_PACKETS", "0", "1 sends small messages between hosts as packets, with no flag"},
    [SETTING_GPU_DIRECT] = {"WEFT_GPU_DIRECT", "auto",
                            "whether the NIC uses GPU memory: 0, 1, the farthest path, or auto for a near NIC"},
    [SETTING_KEEP_TO_RAILS] = {"WEFT_KEEP_TO_RAILS", "0", "1 chooses only built-in plans whose data stays on its rail"},
    [SETTING_NO_FORWARDING] = {"WEFT_NO_FORWARDING", "0",
                               "1 keeps an alltoall's data from passing through other ranks"},
    [SETTING_SYNC_DOMAIN] = {"WEFT_SYNC_DOMAIN", "1",
                             "the kernels' memory sync domain: 0 is the default one, 1 the remote"},
    [SETTING_P2P_LEVEL] =
        {"WEFT_P2P_LEVEL", "SYS",
         "the farthest path between GPUs that use each other's memory: LOC, NVL, PIX, PXB, PHB or SYS"},
    [SETTING_SHARED_MEMORY] = {"WEFT_SHARED_MEMORY", "1", "0 puts the network in the place of shared host memory"},
    [SETTING_TOPOLOGY_FILE] = {"WEFT_TOPO_FILE", "",
                               "the host's PCI tree in NCCL's XML, which outranks what is detected"},
    [SETTING_MAX_FILE_BYTES] = {"WEFT_MAX_FILE_BYTES", "1G", "the limit on the size of a plan's file"},
    [SETTING_MAX_NESTING] = {"WEFT_MAX_NESTING", "64", "on the depth of its elements, objects and arrays"},
    [SETTING_MAX_RANKS] = {"WEFT_MAX_RANKS", "64K", "on its ranks"},
    [SETTING_MAX_CHUNKS] = {"WEFT_MAX_CHUNKS", "16M", "on the chunks in all its buffers"},
    [SETTING_MAX_STEPS] = {"WEFT_MAX_STEPS", "8M", "on its steps"},
    [SETTING_MAX_WORK] = {"WEFT_MAX_WORK", "4G", "on the chunks and edges that the verifier looks at"},
};

static struct { const char *origin, *value; } adopted[SETTING_COUNT];
static const char *replaced[SETTING_COUNT];

static const char *variable_of(setting_id id) { return replaced[id] ? replaced[id] : getenv(settings[id].name); }

bool setting_is_given(setting_id id) {
  const char *value = variable_of(id);
  return value && *value;
}

static const char *default_of(setting_id id) {
  if (adopted[id].value) return adopted[id].value;
  return id == SETTING_LOG && getenv(UNDER_EXEC_VARIABLE) ? "errors,calls" : settings[id].fallback;
}

const char *setting_value(setting_id id) {
  const char *value = variable_of(id);
  return value && *value ? value : default_of(id);
}

const char *setting_name(setting_id id) {
  return adopted[id].origin && !setting_is_given(id) ? adopted[id].origin : settings[id].name;
}

const char *setting_origin(setting_id id) { return adopted[id].origin; }

/* These belong to the build, the Python package, the scripts that test a build, and weft exec. */
static bool belongs_to_a_tool(const char *name) {
  static const char *const patterns[] = {"WEFT_CUDA",   "WEFT_OUT",    "WEFT_LIBRARY",
                                         "WEFT_CORPUS", "WEFT_TEST_*", UNDER_EXEC_VARIABLE};
  for (size_t i = 0; i < COUNT_OF(patterns); i++)
    if (fnmatch(patterns[i], name, 0) == 0) return true;
  return false;
}

phrase setting_describe_unknown(const char *assignment) {
  static const char prefix[] = "WEFT_";
  phrase name = phrase_of("%.*s", (int)strcspn(assignment, "="), assignment);
  if (strncmp(name.text, prefix, strlen(prefix)) != 0 || belongs_to_a_tool(name.text)) return (phrase){""};

  const char *names[SETTING_COUNT];
  for (setting_id id = 0; id < SETTING_COUNT; id++) {
    names[id] = settings[id].name;
    if (strcmp(name.text, names[id]) == 0) return (phrase){""};
  }

  uint32_t nearest = nearest_name(name.text, names, SETTING_COUNT);
  phrase advice =
      nearest == NONE ? phrase_of("; weft info lists them") : phrase_of(" (did you mean %s?)", names[nearest]);
  return phrase_of("%s has no effect, since it is none of weft's settings%s", name.text, advice.text);
}

void setting_adopt(setting_id id, const char *origin, const char *value) {
  adopted[id].origin = origin;
  adopted[id].value = value;
}

void setting_replace(setting_id id, const char *value) { replaced[id] = value; }

status setting_number(setting_id id, uint64_t least, uint64_t most, uint64_t *value) {
  return parse_number(setting_name(id), setting_value(id), least, most, value);
}

uint32_t setting_preference(setting_id id, const char *name, const char *other_name) {
  uint32_t place = 0;
  for (const char *next = setting_value(id); *(next += strspn(next, ", ")); next += strcspn(next, ", "), place++) {
    char pattern[128];
    bool excludes = *next == '^';
    snprintf(pattern, sizeof pattern, "%.*s", (int)strcspn(next + excludes, ", "), next + excludes);
    if (fnmatch(pattern, name, 0) == 0 || fnmatch(pattern, other_name, 0) == 0) return excludes ? NONE : place;
  }
  return NONE;
}
