/* The entry for libFuzzer. WEFT_TEST_TARGET names the target. */
#include <string.h>

#include "tests/fuzz/targets.h"

static const fuzz_target *target = fuzz_targets;

int LLVMFuzzerInitialize(const int *argc, char **const *argv) {
  const char *name = getenv("WEFT_TEST_TARGET");
  (void)argc, (void)argv;
  while (name && target < fuzz_targets + FUZZ_TARGETS && strcmp(target->name, name) != 0) target++;
  PROMISE(name && target < fuzz_targets + FUZZ_TARGETS);
  fuzz_prepare();
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  target->feed((bytes){(const char *)data, size});
  return 0;
}
