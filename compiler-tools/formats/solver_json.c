/* Reads the solver's JSON as a custom plan with a stated result. The checker then finds its collective. */
#include <string.h>

#include "compiler-tools/formats/solver.h"

static phrase pointer_to(place where) {
  if (where.step == NONE) return phrase_of("/collective");
  return phrase_of("/steps/%u/sends/%u", where.step, where.inner);
}

static const dialect solver_words = {.name = "solver-json", .lane = "lane", .step = "step", .pointer = pointer_to};

/* The solver saves topologies and collectives in the same way as its algorithms. */
static void check_type(const node *root) {
  node type = node_optional(root, "sccl_type");
  if (!type.value) type = node_member(root, "msccl_type");
  const char *name = node_string(&type);
  if (!has_errors(root->out) && strcmp(name, "algorithm") != 0)
    node_error(&type, FAULT_SYNTAX, "the file holds the solver's \"%s\", and only an \"algorithm\" is a plan", name);
}

static status read_algorithm(solver_reader *reader, bytes text, document *parsed) {
  plan *plan = reader->plan;
  node root;
  TRY(plan_start(plan, &solver_words));
  TRY(node_parse(text, reader->out, parsed, &root));
  if (root.value) check_type(&root);
  if (has_errors(reader->out)) return OK;

  node name = node_optional(&root, "name");
  plan->name = arena_print(&plan->memory, "%s", node_string(&name));
  if (!plan->name) return ERROR_MEMORY;
  plan->serves[OUT_OF_PLACE] = true;

  TRY(solver_read_collective(reader, &root));
  return has_errors(reader->out) ? OK : solver_read_steps(reader, &root);
}

status solver_json_read(plan_text source, reading *result, diagnostics *out) {
  solver_reader reader = {.plan = &result->plan, .out = out};
  document parsed = {0};
  result->lacks_collective = true;
  status outcome = read_algorithm(&reader, source.text, &parsed);
  document_free(&parsed);
  arena_free(&reader.memory);
  return outcome;
}
