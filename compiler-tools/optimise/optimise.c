#include "compiler-tools/optimise/optimise.h"

#include "compiler-tools/ir/listing.h"

static void flow_list_after(const char *pass, const flow *f, FILE *stream) {
  if (!stream) return;
  fprintf(stream, "after %s:\n", pass);
  flow_print(f, stream);
}

static status find_flow(const checked_plan *source, const compile_target *target, flow *f) {
  TRY(flow_trace(source, source->plan.mixes_placements ? OUT_OF_PLACE : target->where, f));
  flow_list_after("trace", f, target->listing);

  TRY(flow_coarsen(f));
  flow_list_after("coarsen", f, target->listing);

  TRY(flow_fuse(f));
  flow_list_after("fuse", f, target->listing);
  return OK;
}

static status build_plan(flow *f, const compile_target *target, optimised_plan *result) {
  /* Where ranks may differ in their placement, all build what is safe in place, and so agree on every message. */
  bool direct = target->protocol == PROTOCOL_BULK && !target->private_buffers;
  placement where = f->source->mixes_placements && !direct ? IN_PLACE : target->where;

  TRY(route(f, where, direct, result));
  plan_list_after("route", &result->plan, target->listing);
  result->plan.messages_as_packets = target->protocol == PROTOCOL_PACKETS;

  TRY(deal_lanes(result, where, target->blocks));
  plan_list_after("deal_lanes", &result->plan, target->listing);

  TRY(gather_waits(result, target));
  plan_list_after("gather_waits", &result->plan, target->listing);
  return OK;
}

status optimise(const checked_plan *source, const compile_target *target, optimised_plan *result) {
  flow f = {0};
  *result = (optimised_plan){0};
  status outcome = find_flow(source, target, &f);
  if (outcome == OK) outcome = build_plan(&f, target, result);
  arena_free(&f.memory);
  return outcome;
}
