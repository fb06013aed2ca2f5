#include "tests/support/cases.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SUITES = 256, MAX_CASES = 256, STATUS_USAGE = 2 };

typedef struct {
  const char *name;
  suite_function run;
} suite;

static suite suites[MAX_SUITES];
static size_t suite_count;
static const suite *chosen_suite;
static const test_fixture *fixture;

void register_suite(const char *name, suite_function run) {
  if (suite_count == MAX_SUITES) abort();
  suites[suite_count++] = (suite){.name = name, .run = run};
}

void use_fixture(const test_fixture *chosen) { fixture = chosen; }

void expect_error(int result, int code, const char *words) {
  if (result != code || !strstr(error_message(), words))
    fail_msg("expected status %d with \"%s\", but got %d with \"%s\"", code, words, result, error_message());
}

uint64_t test_setting(const char *name, uint64_t fallback) {
  const char *text = getenv(phrase_of("WEFT_TEST_%s", name).text);
  return text ? strtoull(text, NULL, 10) : fallback;
}

static bool is_chosen(const test_case *candidate) {
  bool on_gpu = fixture && fixture->on_gpu();
  if (candidate->gpu_only && !on_gpu) return false;

  const char *group = getenv("WEFT_TEST_GROUP");
  return !group || (candidate->group && strcmp(candidate->group, group) == 0);
}

int run_cases(const test_case *cases, size_t count) {
  if (count > MAX_CASES) abort();

  CMFixtureFunction after_case = fixture ? fixture->after_case : NULL;
  struct CMUnitTest chosen[MAX_CASES];
  size_t chosen_count = 0;
  for (size_t i = 0; i < count; i++) {
    if (!is_chosen(&cases[i])) continue;
    chosen[chosen_count++] = (struct CMUnitTest){.name = cases[i].name,
                                                 .test_func = cases[i].run,
                                                 .setup_func = cases[i].set_up,
                                                 .teardown_func = cases[i].tear_down ? cases[i].tear_down : after_case};
  }

  if (chosen_count == 0) {
    printf("no case of %s is in that group and runs on this back end\n", chosen_suite->name);
    return 1;
  }
  return _cmocka_run_group_tests(chosen_suite->name, chosen, chosen_count, NULL, NULL);
}

static const suite *find_suite(const char *name) {
  for (size_t i = 0; i < suite_count; i++)
    if (strcmp(suites[i].name, name) == 0) return &suites[i];
  return NULL;
}

static void print_usage(const char *program) {
  fprintf(stderr, "usage: %s SUITE [PATTERN]\nsuites:", program);
  for (size_t i = 0; i < suite_count; i++) fprintf(stderr, " %s", suites[i].name);
  fputc('\n', stderr);
}

int main(int argc, char **argv) {
  chosen_suite = argc > 1 ? find_suite(argv[1]) : NULL;
  if (!chosen_suite) {
    print_usage(argv[0]);
    return STATUS_USAGE;
  }

  /* Bazel passes its --test_filter in this variable. */
  const char *pattern = argc > 2 ? argv[2] : getenv("TESTBRIDGE_TEST_ONLY");
  if (pattern) cmocka_set_test_filter(pattern);

  int failed = fixture ? fixture->around_suite(chosen_suite->run) : chosen_suite->run();
  return failed != 0;
}
