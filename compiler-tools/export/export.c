#include <jansson.h>
#include <stdlib.h>

#include "compiler-tools/export/writers.h"
#include "compiler-tools/ir/listing.h"

const char *const export_names[EXPORT_FORMATS] = {"weft", "msccl-xml", "mscclpp-json", "listing"};

status write_json_string(const char *text, FILE *stream) {
  json_t *string = json_string(text);
  if (!string) return FAIL(ERROR_UNAVAILABLE, "its name is not UTF-8");
  json_dumpf(string, stream, JSON_ENCODE_ANY);
  json_decref(string);
  return OK;
}

static status write_as_it_is(const checked_plan *source, export_options options, FILE *stream) {
  const plan *p = &source->plan;
  if (options.format == EXPORT_LISTING) return plan_list(p, stream);
  if (options.format == EXPORT_MSCCL_XML) return write_msccl_xml(p, options.peer, stream);
  return options.as_moves || p->dialect->is_sequential ? write_weft_moves(p, source->order, stream)
                                                       : write_weft_lanes(p, stream);
}

static status write_rewritten(const checked_plan *source, export_options options, FILE *stream) {
  optimised_plan messages = {0};
  plan blocks = {0};
  status result = rewrite_as_messages(source, max_u32(options.copies, 1), &messages);
  if (result == OK && options.format == EXPORT_MSCCLPP_JSON) result = write_mscclpp_json(&messages, stream);
  if (result == OK && options.format == EXPORT_MSCCL_XML) result = split_by_peer(&messages.plan, &blocks);
  if (result == OK && options.format == EXPORT_MSCCL_XML) result = write_msccl_xml(&blocks, options.peer, stream);
  plan_free(&blocks);
  plan_free(&messages.plan);
  return result == ERROR_LIMIT ? ERROR_UNAVAILABLE : result;
}

static bool keeps_result(const checked_plan *source, const checked_plan *copy) {
  for (placement where = 0; where < PLACEMENTS; where++)
    if (copy->plan.serves[where] && !same_outcome(&source->outcomes[where], &copy->outcomes[where])) return false;
  return true;
}

static status compare(const checked_plan *source, checked_plan *copy, uint32_t peer) {
  bool fits = true;
  if (copy->runnable && peer != NONE) TRY(check_for_peer(copy, peer, &fits));
  if (!copy->runnable || !fits) return FAIL(ERROR_UNAVAILABLE, "%s", copy->diagnostics.list.at[0].message);
  return keeps_result(source, copy)
             ? OK
             : FAIL(ERROR_UNAVAILABLE, "it states no collective, and the format would cut its buffers differently");
}

static status attempt(status (*write)(const checked_plan *, export_options, FILE *), const checked_plan *source,
                      export_options options, char **text, size_t *size) {
  checked_plan copy = {0};
  free(*text);
  *text = NULL;
  FILE *stream = open_memstream(text, size);
  if (!stream) return FAIL(ERROR_MEMORY, "out of memory for a plan's text");
  status result = write(source, options, stream);
  if (ferror(stream) | (fclose(stream) != 0)) result = FAIL(ERROR_MEMORY, "out of memory for a plan's text");
  if (options.format == EXPORT_LISTING) return result;
  if (result == OK) result = check_text("", (bytes){*text, *size}, &copy);
  if (result == OK) result = compare(source, &copy, options.peer);
  check_free(&copy);
  return result;
}

static status choose_placement(plan *p, export_options options) {
  uint32_t where = options.where;
  if (where != NONE && !p->serves[where])
    return FAIL(ERROR_ARGUMENT, "it does not serve %s calls", placement_names[where]);
  if (where == NONE && options.format == EXPORT_MSCCLPP_JSON)
    where = p->collective == COLLECTIVE_ALLTOALL && p->serves[OUT_OF_PLACE] ? OUT_OF_PLACE : plan_tightest_placement(p);
  if (where != NONE) p->serves[!where] = false;
  return OK;
}

status export_plan(const checked_plan *source, export_options options, char **text, size_t *size) {
  checked_plan view = *source;
  *text = NULL;
  bool rewrites = options.format == EXPORT_MSCCL_XML || options.format == EXPORT_MSCCLPP_JSON;
  status result = choose_placement(&view.plan, options);
  if (result == OK)
    result =
        options.format == EXPORT_MSCCLPP_JSON ? ERROR_UNAVAILABLE : attempt(write_as_it_is, &view, options, text, size);
  if (result == ERROR_UNAVAILABLE && rewrites) result = attempt(write_rewritten, &view, options, text, size);
  return result == OK ? OK
                      : FAIL(result, "cannot write the plan as %s: %s", export_names[options.format], error_message());
}
