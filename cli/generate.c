#include "cli/call_flags.h"
#include "cli/command.h"
#include "cli/exporting.h"
#include "cli/output.h"
#include "cli/progress.h"

static status list_algorithms(void) {
  for (collective kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_SCATTER; kind++)
    for (algorithm algorithm = 0; algorithm < ALGORITHM_COUNT; algorithm++)
      if (algorithm_applies(kind, algorithm)) printf("%s %s\n", collectives[kind].name, algorithm_names[algorithm]);
  return OK;
}

static status generate_plan(const arguments *given) {
  if (given->values[FLAG_LIST]) return list_algorithms();
  if (given->operand_count != 1 || !given->values[FLAG_ALGORITHM] || !given->values[FLAG_RANKS])
    return FAIL(ERROR_ARGUMENT, "name a collective, and give --algorithm and --ranks; --list shows the choices");

  /* The operand is read as if it were --collective. */
  arguments named = *given;
  algorithm_spec wanted;
  checked_plan checked;
  export_options options;
  static const char *const protocols[] = {"bulk", "packets"};
  uint32_t packets = 0;
  named.values[FLAG_COLLECTIVE] = given->operands[0];
  TRY(read_algorithm_spec(&named, 0, limit_of(LIMIT_RANKS), &wanted));
  TRY(read_export_options(given, &options));
  TRY(flag_choice(given, FLAG_PROTOCOL, protocols, COUNT_OF(protocols), &packets));
  if (packets && (options.format == EXPORT_MSCCLPP_JSON || options.as_moves))
    return FAIL(ERROR_ARGUMENT, "--protocol packets is for msccl-xml, and for weft's format with lanes");

  wanted.lanes = options.copies;
  wanted.packets = packets;
  if (wanted.lanes == 1 && !packets) options.as_moves = true; /* the shorter form then says all */
  progress_show();
  status result = check_algorithm(&wanted, &checked);
  if (result == OK) result = print_plan(given, &checked, options);
  check_free(&checked);
  return result;
}

const command generate_command = {
    .name = "generate",
    .operands = "COLLECTIVE",
    .summary = "Write a built-in algorithm as a plan.",
    .flags = TAKES(FLAG_ALGORITHM) | TAKES(FLAG_RANKS) | TAKES(FLAG_ROOT) | TAKES(FLAG_HOST_RANKS) |
             TAKES(FLAG_PROTOCOL) | TAKES(FLAG_LIST) | EXPORT_FLAGS,
    .run = generate_plan,
};
