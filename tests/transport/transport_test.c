/* What every transport must do. WEFT_TRANSPORT names the one to test. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/bootstrap/socket.h"
#include "runtime/transport/verbs_port.h"
#include "support/clock.h"
#include "support/settings.h"
#include "tests/transport/link_ends.h"

static int link_ends_up(void **state) {
  (void)state;
  link_ends_open(false);
  return 0;
}

static void a_large_write_has_landed_when_its_flag_has(void **state) {
  (void)state;
  for (size_t i = 0; i < LARGE_BYTES / sizeof(uint64_t); i++) ((uint64_t *)ends[0].arena)[i] = scramble(i);
  link_end_post(&ends[0], 0, 24, LARGE_BYTES);
  link_end_post(&ends[0], 7, 0, 0);
  link_end_await(&ends[1], 0, 7);
  assert_int_equal(memcmp(ends[1].arena + 24, ends[0].arena, LARGE_BYTES), 0);
  assert_int_equal(ends[1].arena[24 + LARGE_BYTES], 0);
}

static void more_operations_than_a_queue_holds_land_in_order_both_ways(void **state) {
  (void)state;
  enum { STORES = 1000 };
  for (uint64_t value = 1; value <= STORES; value++)
    for (int i = 0; i < 2; i++) link_end_post(&ends[i], value, value < STORES ? 8 : 0, 0);
  for (int i = 0; i < 2; i++) {
    link_end_await(&ends[i], 0, STORES);
    assert_int_equal(((uint64_t *)ends[i].arena)[1], STORES - 1);
    while (ends[i].completed < STORES) assert_int_equal(link_ends_progress(), 0);
    assert_int_equal(ends[i].completed, ends[i].posted);
  }
}

static void expect_broken_link(void) {
  int error = 0;
  for (uint64_t start = clock_ns(); !error && clock_ns() - start < UINT64_C(60000000000);) error = link_ends_progress();
  assert_int_not_equal(error, 0);
  assert_int_equal(ends[1].arena[ARENA_BYTES], 0);
}

static void a_write_past_the_arena_breaks_the_link_and_lands_nowhere(void **state) {
  (void)state;
  memset(ends[0].arena, 1, 16);
  link_end_post(&ends[0], 0, ARENA_BYTES - 8, 16);
  expect_broken_link();
}

static void a_store_past_the_arena_breaks_the_link_and_lands_nowhere(void **state) {
  (void)state;
  link_end_post(&ends[0], UINT64_MAX, ARENA_BYTES, 0);
  expect_broken_link();
}

/* Drives end 1 as a proxy does, until it may rest. Returns the descriptor that is to wake it, besides its socket. */
static int put_receiver_to_rest(void) {
  int descriptor = -1;
  if (!transport_needs_arming(tested_transport)) return descriptor;

  do assert_int_equal(link_ends_progress(), 0);
  while (tested_transport->arm(ends[1].link, &descriptor) == EAGAIN);
  return descriptor;
}

static void a_store_wakes_a_receiver_that_does_not_poll(void **state) {
  (void)state;
  for (uint64_t value = 1; value <= 3; value++) {
    struct pollfd entries[] = {poll_for_input(ends[1].socket), poll_for_input(put_receiver_to_rest())};
    assert_int_equal(poll(entries, COUNT_OF(entries), 0), 0);

    link_end_post(&ends[0], value, 0, 0);
    while (poll(entries, COUNT_OF(entries), 1) == 0)
      assert_int_equal(tested_transport->progress(ends[0].link, &ends[0].completed), 0);
    link_end_await(&ends[1], 0, value);
  }
}

static void infiniband_is_addressed_by_lid_and_roce_by_gid(void **state) {
  (void)state;
  verbs_port own = {.number = 2,
                    .gid_index = 3,
                    .service_level = 4,
                    .traffic_class = 106,
                    .address.link_layer = IBV_LINK_LAYER_INFINIBAND};
  port_address peer = {.lid = 9, .link_layer = IBV_LINK_LAYER_INFINIBAND};
  struct ibv_ah_attr route;
  assert_true(verbs_route(&own, &peer, &route) && route.dlid == 9 && route.port_num == 2 && !route.is_global);
  peer.gid.global.subnet_prefix = 5;
  assert_true(verbs_route(&own, &peer, &route) && route.dlid == 9 && route.is_global);
  own.address = (port_address){.gid = peer.gid, .link_layer = IBV_LINK_LAYER_ETHERNET};
  assert_false(verbs_route(&own, &peer, &route));
  peer.link_layer = IBV_LINK_LAYER_ETHERNET;
  assert_true(verbs_route(&own, &peer, &route) && route.is_global && route.grh.sgid_index == 3);
  assert_true(route.sl == 4 && route.grh.traffic_class == 106);
}

/* Host memory stands in for the GPU's, and the descriptor is no dmabuf. */
static void gpu_memory_is_taken_only_from_a_near_gpu_or_when_asked(void **state) {
  (void)state;
  bool chooses_a_nic = tested_transport == &verbs_transport || tested_transport == &net_plugin_transport;
  assert_int_equal(transport_takes_gpu_memory(tested_transport), chooses_a_nic);
  if (!chooses_a_nic) return;

  void *rank;
  weft_transport_memory memory = {sizeof memory, ends[0].arena, ARENA_BYTES, "", true, ends[0].socket, true};
  if (tested_transport == &net_plugin_transport) {
    EXPECT_ERROR(transport_open(tested_transport, &memory, &rank), ERROR_UNAVAILABLE, "only host memory");
    return;
  }

  EXPECT_ERROR(transport_open(tested_transport, &memory, &rank), ERROR_UNAVAILABLE, "not behind one PCIe switch");
  setenv(settings[SETTING_GPU_DIRECT].name, "1", 1);
  EXPECT_OK(transport_open(tested_transport, &memory, &rank));
  tested_transport->close(rank);
}

#define LINKED(name) TEST(name, .set_up = link_ends_up, .tear_down = link_ends_close)

TEST_SUITE(transport) {
  const test_case cases[] = {
      LINKED(a_large_write_has_landed_when_its_flag_has),
      LINKED(more_operations_than_a_queue_holds_land_in_order_both_ways),
      LINKED(a_write_past_the_arena_breaks_the_link_and_lands_nowhere),
      LINKED(a_store_past_the_arena_breaks_the_link_and_lands_nowhere),
      LINKED(a_store_wakes_a_receiver_that_does_not_poll),
      LINKED(gpu_memory_is_taken_only_from_a_near_gpu_or_when_asked),
      TEST(infiniband_is_addressed_by_lid_and_roce_by_gid),
  };
  return RUN_CASES(cases);
}
