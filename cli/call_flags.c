#include "cli/call_flags.h"

#include <string.h>

#include "support/parse.h"

status read_collective(const arguments *given, uint32_t launched, uint32_t most_ranks, algorithm_spec *wanted) {
  const char *names[COLLECTIVE_SCATTER];
  uint32_t index = NONE;
  uint64_t ranks = launched, root = 0;
  for (size_t i = 0; i < COUNT_OF(names); i++) names[i] = collectives[COLLECTIVE_ALLREDUCE + i].name;
  TRY(flag_choice(given, FLAG_COLLECTIVE, names, COUNT_OF(names), &index));

  TRY(flag_number(given, FLAG_RANKS, 1, most_ranks, &ranks));
  if (index == NONE || !ranks) return FAIL(ERROR_ARGUMENT, "give both --collective and --ranks");
  TRY(flag_number(given, FLAG_ROOT, 0, ranks - 1, &root));
  *wanted = builtin_example((uint32_t)ranks, COLLECTIVE_ALLREDUCE + index, (uint32_t)root);
  return OK;
}

/* The command has no hosts to go by, so by default two levels are as square as the ranks allow. */
static uint32_t usual_host_ranks(uint32_t ranks) {
  uint32_t host_ranks = 0;
  for (uint32_t hosts = 1; hosts * hosts <= ranks; hosts++)
    if (ranks % hosts == 0) host_ranks = ranks / hosts;
  return host_ranks;
}
status read_algorithm_spec(const arguments *given, uint32_t launched, uint32_t most_ranks, algorithm_spec *wanted) {
  TRY(read_collective(given, launched, most_ranks, wanted));
  uint32_t chosen = wanted->algorithm;
  TRY(flag_choice(given, FLAG_ALGORITHM, algorithm_names, ALGORITHM_COUNT, &chosen));
  uint64_t host_ranks = usual_host_ranks(wanted->ranks);
  TRY(flag_number(given, FLAG_HOST_RANKS, 1, wanted->ranks, &host_ranks));
  wanted->algorithm = chosen;
  wanted->host_ranks = (uint32_t)host_ranks;
  return OK;
}

status read_sizes(const arguments *given, const char *usual, uint64_t *sizes, size_t *count) {
  const char *list = given->values[FLAG_SIZES] ? given->values[FLAG_SIZES] : usual;
  for (size_t i = 0; i < MAX_SIZES; i++) {
    size_t length = strcspn(list, ",");
    TRY(parse_number("a size in --sizes", phrase_of("%.*s", (int)length, list).text, 1, INT64_MAX, &sizes[i]));
    *count = i + 1;
    if (list[length] != ',') return OK;
    list += length + 1;
  }
  return FAIL(ERROR_ARGUMENT, "--sizes takes at most %d sizes", MAX_SIZES);
}
