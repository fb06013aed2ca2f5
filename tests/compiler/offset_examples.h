/* The built-in plans in offsets on small sets of hosts, and the compiler's steps on them, for several suites. */
#ifndef WEFT_TESTS_OFFSET_EXAMPLES_H
#define WEFT_TESTS_OFFSET_EXAMPLES_H

#include "compiler-tools/compile.h"
#include "compiler-tools/generate/generate.h"
#include "compiler-tools/verify/verify.h"

enum { MOST_RANKS = 36, PLANS_IN_OFFSETS = 5 };

typedef struct {
  collective kind;
  algorithm method;
} offset_algorithm;

extern const offset_algorithm in_offsets[PLANS_IN_OFFSETS];

/* A built-in plan on some hosts, and a way to compile it. It points into itself. */
typedef struct {
  uint32_t hosts[MOST_RANKS];   /* by rank */
  uint32_t rank_at[MOST_RANKS]; /* by point, with the hosts in the order of their lowest ranks */
  algorithm_spec spec;
  compile_target target;
} example;

/* Each letter is a rank's host. `row` is an index into `in_offsets`. */
void make_example(const char *letters, size_t row, example *made);
void draw_target(uint64_t *seed, compile_target *target);
void expect_valid(const algorithm_spec *spec, checked_plan *checked);
/* Gives the plan that `compile` verifies and encodes. */
void lower_example(const example *given, plan *lowered);

typedef struct {
  arena work;
  proof proof;
  fault_kind fault; /* the gravest, or FAULT_NONE */
} judgement;

status judge(plan *judged, placement where, judgement *result);

#endif
