/* How a C test file declares its cases, and the `main` that runs them. A file ends with one suite of the file's name:
 *
 *   TEST_SUITE(example) {
 *     const test_case cases[] = {TEST(a_sum_is_right), TEST(a_long_sum_is_right, .group = "long")};
 *     return RUN_CASES(cases);
 *   }
 *
 * One program may hold many suites, so all else in the file is static. Tests run from the root of the checkout. */
#ifndef WEFT_TESTS_CASES_H
#define WEFT_TESTS_CASES_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "support/common.h"
#include "support/phrase.h"
#include "support/status.h"

typedef struct {
  const char *name;
  CMUnitTestFunction run;
  CMFixtureFunction set_up, tear_down; /* Without a `tear_down`, the fixture's `after_case` runs. */
  const char *group;                   /* With WEFT_TEST_GROUP, only the cases of that group run. */
  bool gpu_only;                       /* The case is left out on the CPU back end. */
} test_case;

/* A case that is named after its function. Further arguments set other fields of `test_case`. */
#define TEST(function, ...)                                                                                            \
  { .name = #function, .run = function, __VA_ARGS__ }

/* Runs the chosen cases in order, and returns how many failed. Choosing a group that has no case is a failure. */
int run_cases(const test_case *cases, size_t count);
#define RUN_CASES(cases) run_cases(cases, COUNT_OF(cases))

/* Returns how many cases failed. */
typedef int (*suite_function)(void);

/* Makes a suite known to `main`. Only TEST_SUITE calls it. */
void register_suite(const char *name, suite_function run);

#define TEST_SUITE(name)                                                                                               \
  static int name##_suite(void);                                                                                       \
  __attribute__((constructor)) static void register_##name(void) { register_suite(#name, name##_suite); }              \
  static int name##_suite(void)

/* What tests of the runtime need around them. A program that links suite.c has it; tests of lower layers need none. */
typedef struct {
  int (*around_suite)(suite_function run);
  CMFixtureFunction after_case;
  bool (*on_gpu)(void);
} test_fixture;
void use_fixture(const test_fixture *chosen);

#define EXPECT_OK(call)                                                                                                \
  do {                                                                                                                 \
    if ((int)(call) != OK) fail_msg("%s: %s", #call, error_message());                                                 \
  } while (0)

/* Expects a status, and a message that holds some words. */
#define EXPECT_ERROR(call, code, words) expect_error((int)(call), code, words)
void expect_error(int result, int code, const char *words);

/* The number in the variable WEFT_TEST_<name>, or the fallback. */
uint64_t test_setting(const char *name, uint64_t fallback);

#endif
