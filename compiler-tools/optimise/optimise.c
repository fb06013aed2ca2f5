#include "compiler-tools/optimise/optimise.h"

#include "compiler-tools/ir/listing.h"

static void flow_list_after(const char *pass, const flow *flow, FILE *stream) {
  if (!stream) return;
  fprintf(stream, "after %s:\n", pass);
  flow_print(flow, stream);
}

static status find_flow(const checked_plan *source, const compile_target *target, flow *flow) {
  TRY(flow_trace(source, source->plan.mixes_placements ? OUT_OF_PLACE : target->where, flow));
  flow_list_after("trace", flow, target->listing);

  TRY(flow_coarsen(flow));
  flow_list_after("coarsen", flow, target->listing);

  TRY(flow_fuse(flow));
  flow_list_after("fuse", flow, target->listing);
  return OK;
}

static status arrange_lanes(const compile_target *target, placement where, optimised_plan *result) {
  TRY(deal_lanes(result, where, target->blocks));
  plan_list_after("deal_lanes", &result->plan, target->listing);

  TRY(gather_waits(result, target));
  plan_list_after("gather_waits", &result->plan, target->listing);
  return OK;
}

static delivery delivery_for(const compile_target *target) {
  if (target->protocol == PROTOCOL_BULK && !target->private_buffers) return DELIVER_DIRECTLY;
  return target->pulls_messages ? DELIVER_BY_PULL : DELIVER_BY_PUSH;
}

static status build_plan(flow *flow, const compile_target *target, optimised_plan *result) {
  /* Where ranks may differ in their placement, all build what is safe in place, and so agree on every message.
   * Direct ones have the same placement, but only within a host. */
  const delivery way = delivery_for(target);
  const bool may_differ = flow->source->mixes_placements && (way != DELIVER_DIRECTLY || target->hosts);
  placement where = may_differ ? IN_PLACE : target->where;

  TRY(route(flow, target, where, way, result));
  plan_list_after("route", &result->plan, target->listing);
  result->plan.messages_as_packets = target->protocol == PROTOCOL_PACKETS;
  return arrange_lanes(target, where, result);
}

static status optimise_in_offsets(const checked_plan *source, const compile_target *target, optimised_plan *result) {
  if (target->protocol != PROTOCOL_BULK || !target->private_buffers)
    return FAIL(ERROR_LIMIT, "a plan in offsets has no packets and no direct access");

  TRY(keep_steps(source, result));
  plan_list_after("keep_steps", &result->plan, target->listing);
  return arrange_lanes(target, plan_tightest_placement(&source->plan), result);
}

status optimise(const checked_plan *source, const compile_target *target, optimised_plan *result) {
  *result = (optimised_plan){0};
  if (is_in_offsets(&source->plan)) return optimise_in_offsets(source, target, result);

  flow flow = {0};
  status outcome = find_flow(source, target, &flow);
  if (outcome == OK) outcome = build_plan(&flow, target, result);
  arena_free(&flow.memory);
  return outcome;
}
