#include "compiler-tools/check.h"

#include "compiler-tools/formats/format.h"
#include "compiler-tools/ir/render.h"
#include "compiler-tools/recognise.h"

/* Verifies a plan under a condition that weft never runs it in, so that a fault becomes one warning. `order` is NULL
 * for a plan that has none yet. */
static status warn_under(const char *condition, plan *plan, const uint32_t *order, verify_options options,
                         diagnostics *out) {
  diagnostics found = {0};
  outcome unused;
  status result = order ? OK : verify_order(plan, &order, &options.stuck, &found);
  if (result == OK && !has_errors(&found)) result = verify_once(&found.memory, plan, order, options, &unused, &found);

  if (result == OK && (!options.races_only || first_fault(&found, SEVERITY_ERROR) == FAULT_RACE)) {
    diagnostic *warning = diagnostics_adopt(out, SEVERITY_WARNING, FAULT_NONE, &found, condition);
    add_help(out, warning, "weft runs the plan safely; other runtimes may not");
  }
  diagnostics_free(&found);

  /* A limit that only this check passes costs just the warning, unless it is the limit on all work. */
  return result == ERROR_LIMIT ? work_spend(0) : result;
}

/* Warns of what would go wrong only in other runtimes: at awkward sizes, or when calls follow each other. */
static status check_strict_rules(checked_plan *checked, reading *read) {
  diagnostics *out = &checked->diagnostics;
  verify_options options = {.where = plan_tightest_placement(&checked->plan), .calls = 1};
  for (uint32_t i = 0; i < read->variant_count; i++) {
    options.races_only = read->variants[i].races_only;
    TRY(warn_under(read->variants[i].condition, &read->variants[i].plan, NULL, options, out));
  }

  /* One call more than there are copies of scratch shows whether a copy is safe to use again. */
  if (checked->plan.calls != CALLS_IN_TURN) return OK;
  options.calls = checked->plan.scratch_copies + 1;
  options.races_only = true;
  return warn_under("when calls follow each other", &checked->plan, checked->order, options, out);
}

static status verify_all(checked_plan *checked, reading *read) {
  diagnostics *out = &checked->diagnostics;
  TRY(verify_order(&checked->plan, &checked->order, &checked->stuck, out));
  if (read->lacks_collective && !has_errors(out)) TRY(adopt_computed_collective(&checked->plan, checked->order));

  verify_options options = {.calls = 1, .stuck = checked->stuck, .explains = true};
  for (options.where = 0; options.where < PLACEMENTS; options.where++)
    if (checked->plan.serves[options.where])
      TRY(verify_once(&checked->plan.memory, &checked->plan, checked->order, options, &checked->outcomes[options.where],
                      out));
  if (!has_errors(out)) return check_strict_rules(checked, read);

  /* In place, the collective also decides which chunks start as input, so a wrong one can leave a read unwritten. */
  bool may_be_mislabelled =
      checked->plan.collective != COLLECTIVE_CUSTOM && first_fault(out, SEVERITY_ERROR) >= FAULT_UNINITIALIZED;
  return may_be_mislabelled ? point_out_wrong_collective(&checked->plan, checked->order, out) : OK;
}

static status read_and_verify(checked_plan *checked) {
  reading read = {0};
  status result = format_read(&checked->memory, &checked->source, &checked->saved, &read, &checked->diagnostics);
  checked->plan = read.plan;
  checked->fingerprint = hash_bytes(checked->source.at, checked->source.size);

  /* A plan cannot be verified after a fault that its reader has found, unless that is of a later kind. */
  if (result == OK && first_fault(&checked->diagnostics, SEVERITY_ERROR) > FAULT_UNMATCHED)
    result = verify_all(checked, &read);
  reading_drop_variants(&read);
  return result;
}

/* Settles the diagnostics and gives the plan its verdict. `result` is that of reading and verifying it. */
static status conclude(checked_plan *checked, status result) {
  diagnostics *out = &checked->diagnostics;
  if (result == ERROR_LIMIT) {
    diagnostic *entry =
        report_error(out, FAULT_LIMIT, checked->plan.dialect ? checked->plan.place : NOWHERE, "%s", error_message());
    add_help(out, entry, "weft info lists the limits that can be set, as WEFT_MAX_...");
  } else if (result != OK) {
    return result;
  }
  diagnostics_settle(out);
  checked->runnable = !has_errors(out);

  /* A fragment is valid as soon as its text is, whether or not it can run. */
  if (checked->plan.fragment && first_fault(out, SEVERITY_ERROR) > FAULT_LIMIT) {
    diagnostics_soften(out);
    report_warning(out, FAULT_POSTCONDITION, checked->plan.place,
                   "the plan states no result, since its collective is not a known one%s",
                   checked->runnable ? "" : "; it cannot run until its other faults are mended");
  }
  checked->valid = !has_errors(out);
  return out->out_of_memory ? FAIL(ERROR_MEMORY, "out of memory for diagnostics") : OK;
}

static status check_source(checked_plan *checked) {
  if (checked->source.size <= limit_of(LIMIT_FILE_BYTES)) return read_and_verify(checked);
  return FAIL(ERROR_LIMIT, "the plan is larger than the limit of %u bytes", limit_of(LIMIT_FILE_BYTES));
}

/* Reads the file, unless it is given the text. */
static status check_within_limits(const char *file, const bytes *text, checked_plan *result) {
  *result = (checked_plan){.file = file, .source = text ? *text : (bytes){0}};
  status checked = limits_begin();
  if (checked == OK && !text) checked = file_read(&result->memory, file, limit_of(LIMIT_FILE_BYTES), &result->source);
  if (checked == OK) checked = check_source(result);
  limits_end();
  return conclude(result, checked);
}

status check_text(const char *file, bytes text, checked_plan *result) {
  return check_within_limits(file, &text, result);
}

status check_file(const char *path, checked_plan *result) { return check_within_limits(path, NULL, result); }

static uint64_t fingerprint_of(const algorithm_spec *wanted) {
  const uint32_t parts[] = {wanted->collective, wanted->algorithm,  wanted->ranks,  wanted->root,
                            wanted->lanes,      wanted->host_ranks, wanted->packets};
  uint64_t hash = 0;
  for (size_t i = 0; i < COUNT_OF(parts); i++) hash = hash_next(hash, parts[i]);
  if (wanted->in_switch) hash = hash_next(hash, wanted->in_switch);
  if (!algorithm_follows_hosts(wanted)) return hash;

  for (uint32_t rank = 0; wanted->hosts && rank < wanted->ranks; rank++) hash = hash_next(hash, wanted->hosts[rank]);
  return hash_next(hash, pair_key(wanted->in_offsets, wanted->chains));
}

status check_algorithm(const algorithm_spec *wanted, checked_plan *result) {
  *result = (checked_plan){.file = "<built-in>", .fingerprint = fingerprint_of(wanted)};
  TRY(generate(wanted, &result->plan));
  return check_built(result);
}

status check_built(checked_plan *built) { return conclude(built, verify_all(built, &(reading){0})); }

void check_drop_source(checked_plan *checked) {
  arena_free(&checked->memory);
  checked->source = (bytes){0};
}

void check_free(checked_plan *checked) {
  check_drop_source(checked);
  diagnostics_free(&checked->diagnostics);
  plan_free(&checked->plan);
}

void check_print(const checked_plan *checked, FILE *stream) {
  render_diagnostics(stream, &checked->diagnostics, checked->plan.dialect, checked->file, checked->source);
}

phrase check_verdict(const checked_plan *checked) {
  if (!checked->valid) return phrase_of("invalid:%s", fault_names[first_fault(&checked->diagnostics, SEVERITY_ERROR)]);
  if (checked->plan.fragment) return phrase_of("fragment");
  fault_kind doubt = first_fault(&checked->diagnostics, SEVERITY_WARNING);
  return doubt == FAULT_NONE ? phrase_of("valid") : phrase_of("debatable:%s", fault_names[doubt]);
}
