/* The values that job scripts give NCCL's variables, as weft's settings. They are read once in a process. */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/bootstrap/address.h"
#include "runtime/nccl/layer.h"
#include "support/settings.h"
#include "tests/support/cases.h"

/* Sets the variables of a list such as "A=1 B=2". It ends the process, whose status says whether the setting fits. */
static void adopt_and_exit(const char *assignments, setting_id id, const char *expected) {
  char *rest = strdup(assignments);
  while (rest) putenv(strsep(&rest, " "));
  environment_adopt();
  _exit(strcmp(setting_value(id), expected) != 0);
}

/* Each row has a process of its own, so this case comes before any that reads the variables in this one. */
static void levels_and_switches_combine_as_in_nccl(void **state) {
  (void)state;
  static const struct {
    const char *assignments;
    setting_id setting;
    const char *adopted;
  } cases[] = {
      {"NCCL_NET_GDR_LEVEL=PHB", SETTING_GPU_DIRECT, "PHB"},
      {"NCCL_NET_GDR_LEVEL=0", SETTING_GPU_DIRECT, "LOC"},
      {"NCCL_NET_GDR_LEVEL=2", SETTING_GPU_DIRECT, "PXB"},
      {"NCCL_NET_GDR_LEVEL=5", SETTING_GPU_DIRECT, "SYS"},
      {"NCCL_NET_GDR_LEVEL=NODE", SETTING_GPU_DIRECT, "auto"},
      {"NCCL_NET_GDR_C2C=0", SETTING_GPU_DIRECT, "PXB"},
      {"NCCL_NET_GDR_C2C=0 NCCL_NET_GDR_LEVEL=SYS", SETTING_GPU_DIRECT, "SYS"},
      {"NCCL_NET_GDR_C2C=1 NCCL_NET_GDR_READ=1", SETTING_GPU_DIRECT, "auto"},
      {"NCCL_NET_GDR_READ=0 NCCL_NET_GDR_LEVEL=SYS", SETTING_GPU_DIRECT, "0"},
      {"NCCL_P2P_LEVEL=NVL NCCL_P2P_DISABLE=0", SETTING_P2P_LEVEL, "NVL"},
      {"NCCL_P2P_LEVEL=NVL NCCL_P2P_DISABLE=1", SETTING_P2P_LEVEL, "LOC"},
      {"NCCL_GRAPH_REGISTER=0", SETTING_GRAPH_REGISTER, "0"},
      {"NCCL_SHM_DISABLE=1", SETTING_SHARED_MEMORY, "0"},
      {"NCCL_TOPO_FILE=/dev/null", SETTING_TOPOLOGY_FILE, "/dev/null"},
      {"NCCL_TOPO_FILE=absent.xml", SETTING_TOPOLOGY_FILE, ""},
      {"NCCL_IB_ADDR_FAMILY=AF_INET6", SETTING_IB_FAMILY, "AF_INET6"},
      {"NCCL_IB_ADDR_FAMILY=6", SETTING_IB_FAMILY, "auto"},
      {"NCCL_IB_ADDR_FAMILY=6 NCCL_IB_ADDR_RANGE=10.1.0.0/16", SETTING_IB_RANGE, "10.1.0.0/16"},
      {"NCCL_IB_ADDR_RANGE=10.1.0.0", SETTING_IB_RANGE, ""},
      {"NCCL_IB_ROCE_VERSION_NUM=1", SETTING_IB_ROCE_VERSION, "1"},
      {"NCCL_IB_ROCE_VERSION_NUM=3", SETTING_IB_ROCE_VERSION, ""},
      {"NCCL_IB_HCA=^mlx5:2:0,ib:::1", SETTING_IB_HCA, "^mlx5*:2,^ib*,*"},
  };

  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    pid_t child = fork();
    if (child == 0) adopt_and_exit(cases[i].assignments, cases[i].setting, cases[i].adopted);

    int ending = -1;
    waitpid(child, &ending, 0);
    if (ending != 0) fail_msg("%s does not give \"%s\"", cases[i].assignments, cases[i].adopted);
  }
}

static void values_that_nccl_runs_with_become_values_that_weft_takes(void **state) {
  (void)state;
  static const struct {
    const char *name, *value;
    setting_id setting;
    const char *adopted;
  } cases[] = {
      {"NCCL_IB_RETRY_CNT", "13", SETTING_IB_RETRIES, "7"},
      {"NCCL_IB_TIMEOUT", "1000", SETTING_IB_TIMEOUT, "31"},
      {"NCCL_IB_TC", "0x60", SETTING_IB_TRAFFIC_CLASS, "96"},
      {"NCCL_IB_SL", "fast", SETTING_IB_SERVICE_LEVEL, "0"},
      {"NCCL_IB_GID_INDEX", "-1", SETTING_IB_GID, ""},
      {"NCCL_IB_HCA", "=mlx5_0:1:0:0,mlx5_1::1,mlx5_2", SETTING_IB_HCA, "mlx5_0:1,mlx5_1,mlx5_2,"},
      {"NCCL_IB_PKEY", "1", SETTING_IB_PKEY, "1"},
      {"NCCL_IB_FIFO_TC", "0xc0", SETTING_IB_CREDIT_CLASS, "192"},
      {"NCCL_IB_QPS_PER_CONNECTION", "128", SETTING_IB_QUEUE_PAIRS, "32"},
      {"NCCL_IB_SPLIT_DATA_ON_QPS", "1", SETTING_IB_SPLIT, "1"},
      {"NCCL_IB_PCI_RELAXED_ORDERING", "0", SETTING_IB_RELAXED_ORDERING, "0"},
      {"NCCL_NET", "ib", SETTING_NETWORK, "verbs"},
      {"NCCL_HOSTID", "node7", SETTING_HOST_ID, "node7"},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) setenv(cases[i].name, cases[i].value, 1);
  environment_adopt();
  for (size_t i = 0; i < COUNT_OF(cases); i++) assert_string_equal(setting_value(cases[i].setting), cases[i].adopted);
}

static void a_fixed_address_may_be_of_either_family(void **state) {
  (void)state;
  static const char *const texts[] = {"192.0.2.1:4000", "[fd00::1]:65535"};
  for (size_t i = 0; i < COUNT_OF(texts); i++) {
    endpoint address;
    EXPECT_OK(endpoint_parse("it", texts[i], &address));
    phrase written = endpoint_text(address);
    assert_string_equal(written.text, texts[i]);
  }
}

TEST_SUITE(nccl_variables) {
  const test_case cases[] = {
      TEST(levels_and_switches_combine_as_in_nccl),
      TEST(values_that_nccl_runs_with_become_values_that_weft_takes),
      TEST(a_fixed_address_may_be_of_either_family),
  };
  return RUN_CASES(cases);
}
