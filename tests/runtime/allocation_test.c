/* Makes each allocation fail in turn: weft's own, and those of its parsers. Each attempt must either succeed rightly or
 * say that memory ran out, and the sanitizers see what it leaks. The linker sends weft's allocations here. */
#include <errno.h>
#include <jansson.h>
#include <libxml/xmlmemory.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/support/suite.h"

static atomic_long until_failure; /* none is due while this is 0 or less */

static bool fails(void) { return until_failure > 0 && --until_failure == 0 && (errno = ENOMEM); }

#define WRAP(type, name, parameters, arguments, failure)                                                               \
  type real_##name parameters __asm__("__real_" #name);                                                                \
  type wrapped_##name parameters __asm__("__wrap_" #name);                                                             \
  type wrapped_##name parameters { return fails() ? (failure) : real_##name arguments; }

// NOLINTBEGIN(bugprone-macro-parentheses,performance-no-int-to-ptr)
WRAP(void *, malloc, (size_t size), (size), NULL)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), NULL)
WRAP(void *, realloc, (void *old, size_t size), (old, size), NULL)
WRAP(char *, strdup, (const char *text), (text), NULL)
WRAP(void *, mmap, (void *at, size_t size, int access, int flags, int file, off_t offset),
     (at, size, access, flags, file, offset), MAP_FAILED)
// NOLINTEND(bugprone-macro-parentheses,performance-no-int-to-ptr)

/* libxml2 2.9 loses its own input buffer where it cannot finish making a parser. */
const char *leaks_of_others(void) __asm__("__lsan_default_suppressions");
const char *leaks_of_others(void) { return "leak:xmlAllocParserInputBuffer\nleak:xmlBufCreateSize"; }

static void fail_each_in_turn(const char *what, status (*attempt)(const void *), const void *context) {
  long turn = 0, refusals = 0;
  EXPECT_OK(attempt(context));
  for (bool reached = true; reached;) {
    until_failure = ++turn;
    status result = attempt(context);
    reached = until_failure <= 0;
    until_failure = 0;
    refusals += result != OK;
    if (result != OK &&
        (!reached || !strstr(error_message(), "memory") || result == ERROR_INTERNAL || result == ERROR_PLAN))
      fail_msg("%s, with allocation %ld failing: status %d: %s", what, turn, result, error_message());
  }
  printf("# %s: %ld allocations, of which %ld are needed\n", what, turn - 1, refusals);
  assert_true(refusals > 0);
}

static status load(const void *path) {
  weft_plan *p;
  TRY((status)weft_plan_load(path, &p));
  bool is_whole = p->checked.plan.collective == COLLECTIVE_ALLREDUCE && p->checked.plan.steps.count && !*p->diagnostics;
  weft_plan_free(p);
  REQUIRE_THAT(is_whole);
  return OK;
}

static void through_loading_and_verifying(void **state) {
  (void)state;
  static const char *const paths[] = {"plans/allreduce_ring.4.xml", "plans/allreduce_packets.4.json",
                                      "plans/lanes/allreduce_pair.2.json", "plans/moves/allreduce_two_shot.8.json"};
  for (size_t i = 0; i < COUNT_OF(paths); i++) fail_each_in_turn(paths[i], load, paths[i]);
}

static status refuse(const void *text) {
  weft_plan *p;
  status result = (status)weft_plan_load_memory(text, strlen(text), NULL, &p);
  REQUIRE_THAT(result != OK);
  return result == ERROR_PLAN && !strstr(error_message(), "error: syntax") && strstr(error_message(), "error: ")
             ? OK
             : result;
}

static void through_the_diagnostics_of_a_wrong_plan(void **state) {
  (void)state;
  fail_each_in_turn(
      "a wrong result", refuse,
      "{'weft': 1, 'collective': 'allreduce', 'ranks': 2, 'moves': [{'from': '0:i[0]', 'to': ['0:o[0]', '1:o[0]']}]}");
  fail_each_in_turn("a race", refuse,
                    "{'weft': 1, 'collective': 'allreduce', 'ranks': 1, 'lanes': [{'rank': 0, 'steps': [{'from': "
                    "'i[0]', 'to': 'o[0]'}]}, {'rank': 0, 'steps': [{'from': 'o[0]', 'to': 'o[0]'}]}]}");
}

/* Preparing a call compiles and uploads its plan. */
static status set_up(const void *transport) {
  weft_comm *comms[2];
  weft_comm_options options = {
      .size = sizeof options, .scratch_bytes = 1 << 16, .timeout_seconds = 1, .transport = transport};
  TRY((status)weft_comm_create_local(2, &options, comms));
  static float data[4096];
  status result = OK;
  for (size_t count = 8; result == OK && count <= COUNT_OF(data); count *= 512)
    result = (status)weft_prepare(
        *comms, &(weft_call){sizeof(weft_call), NULL, data, data, count, WEFT_F32, .collective = WEFT_ALLREDUCE});
  for (int rank = 0; rank < 2; rank++) weft_comm_destroy(comms[rank]);
  return result;
}

static void through_set_up_and_compiling(void **state) {
  (void)state;
  fail_each_in_turn("a local clique", set_up, "memory");
  fail_each_in_turn("ranks that join", set_up, "tcp");
}

static status compile_in_offsets(const void *unused) {
  (void)unused;
  static const uint32_t hosts[] = {0, 1, 1, 0};
  const algorithm_spec spec = {.collective = COLLECTIVE_ALLREDUCE,
                               .algorithm = ALGORITHM_HIERARCHICAL,
                               .ranks = COUNT_OF(hosts),
                               .lanes = 1,
                               .in_offsets = true,
                               .hosts = hosts};
  const compile_target target = {.blocks = 2, .private_buffers = true, .hosts = hosts, .protocol = PROTOCOL_BULK};
  weft_plan *generated;
  TRY(plan_generate(&spec, &generated));

  const program *code;
  status result = plan_program(generated, target, 1, &code);
  weft_plan_free(generated);
  return result;
}

static void through_a_plan_in_offsets(void **state) {
  (void)state;
  fail_each_in_turn("a plan in offsets", compile_in_offsets, NULL);
}

TEST_SUITE(allocation) {
  const test_case cases[] = {
      TEST(through_loading_and_verifying),
      TEST(through_the_diagnostics_of_a_wrong_plan),
      TEST(through_set_up_and_compiling),
      TEST(through_a_plan_in_offsets),
  };
  json_set_alloc_funcs(wrapped_malloc, free);
  xmlMemSetup(free, wrapped_malloc, wrapped_realloc, wrapped_strdup);
  return RUN_CASES(cases);
}
