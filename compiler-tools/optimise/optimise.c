#include "compiler-tools/optimise/optimise.h"

#include "compiler-tools/ir/listing.h"

static status show_flow(const compile_target *target, const char *pass, const flow *f, status result) {
  if (result != OK || !target->listing) return result;
  fprintf(target->listing, "after %s:\n", pass);
  flow_print(f, target->listing);
  return OK;
}

static status show_plan(const compile_target *target, const char *pass, const optimised_plan *o, status result) {
  if (result == OK) plan_list_after(pass, &o->plan, target->listing);
  return result;
}

/* Where ranks may differ in their placement, all build what is safe in place, and so agree on every message. */
static status run_passes(const checked_plan *source, const compile_target *target, flow *f, optimised_plan *result) {
  bool direct = target->protocol == PROTOCOL_BULK && !target->private_buffers, mixes = source->plan.mixes_placements;
  placement overlay = mixes && !direct ? IN_PLACE : target->where;
  TRY(show_flow(target, "trace", f, flow_trace(source, mixes ? OUT_OF_PLACE : target->where, f)));
  TRY(show_flow(target, "coarsen", f, flow_coarsen(f)));
  TRY(show_flow(target, "fuse", f, flow_fuse(f)));
  TRY(show_plan(target, "route", result, route(f, overlay, direct, result)));
  result->plan.messages_as_packets = target->protocol == PROTOCOL_PACKETS;
  TRY(show_plan(target, "deal_lanes", result, deal_lanes(result, overlay, target->blocks)));
  return show_plan(target, "gather_waits", result, gather_waits(result, target));
}

status optimise(const checked_plan *source, const compile_target *target, optimised_plan *result) {
  flow f = {0};
  *result = (optimised_plan){0};
  status outcome = run_passes(source, target, &f, result);
  arena_free(&f.memory);
  return outcome;
}
