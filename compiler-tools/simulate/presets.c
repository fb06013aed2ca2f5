/* Hosts of 8 GPUs on NVSwitches, and clusters of them on a network that never blocks. Rates are the makers' nominal
 * ones, in each direction; latencies are estimates. */
#include "compiler-tools/simulate/topology.h"
#include "support/parse.h"

/* These spell out the text of a topology file. All rates are in GB/s. */
#define HOST(name, memory, nvlink, nics)                                                                               \
  "{\"weft_topology\": 1, \"name\": \"" name                                                                           \
  "\", \"ranks\": 8, \"network\": [\"fabric\"], \"start_us\": 1.5, \"step_us\": 0.2, "                                 \
  "\"fence_us\": 0.5, \"memory_gb_per_s\": " #memory ", \"links\": [" LINK("\"*\"", "nvswitch", 0.5, nvlink) nics "]}"
#define LINK(from, to, us, rate) "{\"from\": " from ", \"to\": \"" to "\", \"us\": " #us ", \"gb_per_s\": " #rate "}"
#define NIC(ranks, name, pcie, rate) "," LINK(ranks, name, 1, pcie) "," LINK("\"" name "\"", "fabric", 1.5, rate)
#define OWN_NIC(rank, ...) NIC(#rank, "nic" #rank, __VA_ARGS__)
#define FOUR_NICS(a, b, c, d, ...)                                                                                     \
  OWN_NIC(a, __VA_ARGS__) OWN_NIC(b, __VA_ARGS__) OWN_NIC(c, __VA_ARGS__) OWN_NIC(d, __VA_ARGS__)
#define OWN_NICS(pcie, rate) FOUR_NICS(0, 1, 2, 3, pcie, rate) FOUR_NICS(4, 5, 6, 7, pcie, rate)

const char *topology_preset(const char *name) {
  static const char *const names[] = {"h100", "a100", "h100-2nic"};
  static const char *const texts[COUNT_OF(names)] = {
      HOST("h100", 3350, 450, OWN_NICS(64, 50)),
      HOST("a100", 2039, 300, OWN_NICS(32, 25)),
      HOST("h100-2nic", 3350, 450, NIC("[0, 1, 2, 3]", "nic0", 64, 50) NIC("[4, 5, 6, 7]", "nic1", 64, 50)),
  };
  uint32_t index = find_name(name, names, COUNT_OF(names));
  return index == NONE ? NULL : texts[index];
}
