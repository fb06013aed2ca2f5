/* The values that job scripts give NCCL's variables, as weft's settings. They are read once in a process. */
#include <stdlib.h>

#include "runtime/bootstrap/address.h"
#include "runtime/nccl/layer.h"
#include "support/settings.h"
#include "tests/support/cases.h"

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
      TEST(values_that_nccl_runs_with_become_values_that_weft_takes),
      TEST(a_fixed_address_may_be_of_either_family),
  };
  return RUN_CASES(cases);
}
