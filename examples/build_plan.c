/* Builds a ring allgather for any number of ranks, and saves it: build_plan RANKS FORMAT FILE */
#include <stdio.h>
#include <stdlib.h>

#include "weft.h"

static void check(weft_status status) {
  if (status == WEFT_OK) return;
  fprintf(stderr, "%s\n", weft_last_error());
  exit(1);
}

static void copy(weft_builder *builder, weft_chunk from, weft_chunk to) {
  check(weft_builder_move(
      builder, &(weft_move){.size = sizeof(weft_move), .from = &from, .from_count = 1, .to = &to, .to_count = 1}));
}

int main(int argc, char **argv) {
  if (argc != 4) return fputs("usage: build_plan RANKS FORMAT FILE\n", stderr), 2;
  int ranks = (int)strtol(argv[1], NULL, 10);
  weft_builder_options options = {.size = sizeof options,
                                  .name = "ring",
                                  .collective = WEFT_ALLGATHER,
                                  .ranks = ranks,
                                  .in_place = 1,
                                  .out_of_place = 1};
  weft_builder *builder;
  weft_plan *plan;
  check(weft_builder_create(&options, &builder));
  for (int owner = 0; owner < ranks; owner++)
    copy(builder, (weft_chunk){owner, WEFT_INPUT, 0, 0}, (weft_chunk){owner, WEFT_OUTPUT, owner, 0});
  for (int hop = 1; hop < ranks; hop++)
    for (int owner = 0; owner < ranks; owner++)
      copy(builder, (weft_chunk){(owner + hop - 1) % ranks, WEFT_OUTPUT, owner, 0},
           (weft_chunk){(owner + hop) % ranks, WEFT_OUTPUT, owner, 0});
  check(weft_builder_finish(builder, &plan));
  check(weft_plan_save(plan, argv[2], argv[3]));
  weft_plan_free(plan);
  weft_builder_free(builder);
  return 0;
}
