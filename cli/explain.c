#include "cli/call_flags.h"
#include "cli/command.h"

static status explain_with(const arguments *given, selector *s) {
  algorithm_spec wanted;
  uint32_t backend_id = WEFT_BACKEND_AUTO, type = WEFT_F32, op = WEFT_SUM, where = NONE, blocks = MAX_BLOCKS;
  uint64_t size = 1 << 20, count = 0, asked = 0;
  weft_comm rank = {0};
  TRY(read_collective(given, 0, &wanted));
  TRY(flag_choice(given, FLAG_BACKEND, backend_names, COUNT_OF(backend_names), &backend_id));
  TRY(flag_choice(given, FLAG_DTYPE, type_names, ELEMENT_TYPES, &type));
  TRY(flag_choice(given, FLAG_OP, operator_names, OPERATORS, &op));
  TRY(flag_choice(given, FLAG_PLACEMENT, placement_names, PLACEMENTS, &where));
  TRY(flag_number(given, FLAG_BLOCKS, 1, INT32_MAX, &asked));
  TRY(flag_number(given, FLAG_SIZE, 0, INT64_MAX, &size));
  const collective_shape *shape = &collectives[wanted.collective];
  count = size / type_bytes(type) / (shape->wide_input || shape->wide_output ? wanted.ranks : 1);
  TRY(flag_number(given, FLAG_COUNT, 0, INT64_MAX, &count));

  /* The budget of blocks is that of a rank with a device to itself. */
  weft_comm_options options;
  TRY(comm_read_options(&(weft_comm_options){.size = sizeof options, .backend = backend_id, .blocks = (int)asked}, 1,
                        &options));
  TRY(selector_open(s, &options, NULL));
  for (int i = 0; i < given->operand_count; i++) TRY(plan_list_add_path(&s->user, given->operands[i]));
  status result = comm_start(&rank, &options, 0, 1, 0);
  if (result == OK) result = comm_fit_blocks(&rank, &rank.device->capacity, 1, &blocks);
  if (result == OK) selector_fit(s, wanted.ranks, &(compile_target){.blocks = blocks}, rank.device, 1);
  comm_release(&rank);
  TRY(result);

  request call;
  TRY(request_from_call(&(weft_call){.count = count,
                                     .type = type,
                                     .op = op,
                                     .collective = (weft_collective)wanted.collective,
                                     .root = (int)wanted.root},
                        0, wanted.ranks, &call));
  for (placement each = 0; each < PLACEMENTS; each++) {
    call.fits[each] = true;
    call.fits[!each] = false;
    if (where == NONE || where == each) selector_explain(s, &call, stdout);
  }
  return OK;
}

static status explain(const arguments *given) {
  if (given->values[FLAG_SIZE] && given->values[FLAG_COUNT])
    return FAIL(ERROR_ARGUMENT, "give --size or --count, not both");
  selector s = {0};
  status result = explain_with(given, &s);
  selector_close(&s);
  return result;
}

const command explain_command = {
    "explain", "[PLAN...]", "Say which plan a call gets, of those in the settings and those named, and why.",
    TAKES(FLAG_COLLECTIVE) | TAKES(FLAG_RANKS) | TAKES(FLAG_ROOT) | TAKES(FLAG_SIZE) | TAKES(FLAG_COUNT) |
        TAKES(FLAG_DTYPE) | TAKES(FLAG_OP) | TAKES(FLAG_PLACEMENT) | TAKES(FLAG_BACKEND) | TAKES(FLAG_BLOCKS),
    explain};
