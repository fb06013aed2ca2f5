/* Tests name a kernel as the table does, so that they hold whatever the order of its rows. */
#ifndef WEFT_TESTS_INTERPRETER_KERNEL_NAMES_H
#define WEFT_TESTS_INTERPRETER_KERNEL_NAMES_H

#include <string.h>

#include "interpreter/table.h"
#include "tests/support/cases.h"

static inline uint32_t row_named(const char *name) {
  for (uint32_t kernel = 0; kernel < kernel_count; kernel++)
    if (strcmp(kernel_name(kernel), name) == 0) return kernel;
  fail_msg("the table has no kernel \"%s\"", name);
  return 0;
}

#endif
