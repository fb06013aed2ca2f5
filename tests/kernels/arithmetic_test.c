/* The number formats, against values from their definitions. */
#include <math.h>

#include "cli/harness/numbers.h"
#include "kernels/cpu/narrow_floats.h"
#include "tests/support/cases.h"

static const struct {
  weft_type type;
  uint32_t code;
  double value;
} landmarks[] = {
    {WEFT_F16, 0x3c00, 1},         {WEFT_F16, 0x7bff, 65504}, {WEFT_F16, 0x0001, 0x1p-24},
    {WEFT_F16, 0xfc00, -INFINITY}, {WEFT_BF16, 0x3f80, 1},    {WEFT_BF16, 0xc049, -3.140625},
    {WEFT_E4M3, 0x38, 1},          {WEFT_E4M3, 0x7e, 448},    {WEFT_E4M3, 0x78, 256},
    {WEFT_E4M3, 0x01, 0x1p-9},     {WEFT_E5M2, 0x3c, 1},      {WEFT_E5M2, 0x7b, 57344},
    {WEFT_E5M2, 0x81, -0x1p-16},
};

static void the_reference_knows_each_formats_landmarks(void **state) {
  (void)state;
  for (size_t i = 0; i < COUNT_OF(landmarks); i++) {
    uint16_t element[1] = {0};
    store_real(landmarks[i].type, element, 0, landmarks[i].value);
    assert_int_equal(element[0], landmarks[i].code);
    assert_true(load_real(landmarks[i].type, element, 0) == landmarks[i].value);
  }
}

static void ties_go_to_even_and_only_fp8_saturates(void **state) {
  (void)state;
  assert_int_equal(narrow(FORMAT_F16, 2049), 0x6800);
  assert_int_equal(narrow(FORMAT_F16, 2051), 0x6802);
  assert_int_equal(narrow(FORMAT_F16, 65520), 0x7c00);
  assert_int_equal(narrow(FORMAT_F16, 0x1p-25F), 0);
  assert_int_equal(narrow(FORMAT_E4M3, 1e9F), 0x7e);
  assert_int_equal(narrow(FORMAT_E5M2, -INFINITY), 0xfb);
  assert_int_equal(narrow_bf16(257), 0x4380);
  assert_true(isnan(widen(FORMAT_E4M3, narrow(FORMAT_E4M3, NAN))));
}

static void every_half_widens_as_the_reference_reads_it(void **state) {
  (void)state;
  for (uint32_t code = 0; code <= UINT16_MAX; code++) {
    double wanted = load_real(WEFT_F16, &(uint16_t){(uint16_t)code}, 0), got = widen(FORMAT_F16, code);
    assert_true(isnan(wanted) ? isnan(got) : got == wanted);
  }
}

TEST_SUITE(arithmetic) {
  const test_case cases[] = {
      TEST(the_reference_knows_each_formats_landmarks),
      TEST(ties_go_to_even_and_only_fp8_saturates),
      TEST(every_half_widens_as_the_reference_reads_it),
  };
  return RUN_CASES(cases);
}
