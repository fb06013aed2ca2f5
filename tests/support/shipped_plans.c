#include "tests/support/shipped_plans.h"

#include "tests/support/cases.h"

static weft_plan *shipped[SHIPPED_PLANS];

const weft_plan *shipped_plan(uint32_t index) {
  static const char *const files[SHIPPED_PLANS] = {
      [RING] = "allreduce_ring.4.xml",       [REDUCESCATTER] = "reducescatter_direct.4.xml",
      [DIRECT] = "allreduce_direct.4.json",  [PACKETS] = "allreduce_packets.4.json",
      [SWITCH] = "allreduce_switch.4.json",  [ALLTOALL] = "alltoall_direct.4.xml",
      [BROADCAST] = "broadcast_chain.4.xml", [ALLGATHER] = "allgather_port.4.json"};
  if (!shipped[index]) EXPECT_OK(weft_plan_load(phrase_of("plans/%s", files[index]).text, &shipped[index]));
  return shipped[index];
}

placement some_placement(const weft_plan *tested) {
  return tested->checked.plan.serves[IN_PLACE] ? IN_PLACE : OUT_OF_PLACE;
}

void free_shipped_plans(void) {
  for (size_t i = 0; i < SHIPPED_PLANS; i++) {
    weft_plan_free(shipped[i]);
    shipped[i] = NULL;
  }
}
