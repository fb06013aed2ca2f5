/* How a link uses its queue pairs, as the stand-in for libibverbs sees it. */
#include <stdlib.h>
#include <string.h>

#include "runtime/transport/verbs_link.h"
#include "support/settings.h"
#include "tests/support/unordered_verbs/nic.h"
#include "tests/transport/link_ends.h"

enum { FLAG_OFFSET = 0, DATA_OFFSET = 64, DATA_BYTES = 4096, ROUNDS = 300, ANY_FILL = 1 };

static void set(setting_id id, const char *value) { setenv(settings[id].name, value, 1); }

static int start_from_defaults(void **state) {
  (void)state;
  for (setting_id id = SETTING_IB_HCA; id <= SETTING_IB_RELAXED_ORDERING; id++) unsetenv(settings[id].name);
  set(SETTING_GPU_DIRECT, "1");
  return 0;
}

static verbs_link *link_at(int end) { return ends[end].link; }

static const nic_queue_pair *pair_at(int end, uint32_t index) {
  return (const nic_queue_pair *)link_at(end)->queue_pairs[index];
}

static bool has_data_landed(void) {
  return memcmp(ends[1].arena + DATA_OFFSET, ends[0].arena + DATA_OFFSET, DATA_BYTES) == 0;
}

/* Returns whether all the data was there when its flag was. */
static bool send_and_signal(uint64_t round) {
  memset(ends[0].arena + DATA_OFFSET, (int)round, DATA_BYTES);
  link_end_post(&ends[0], DATA_OFFSET, DATA_OFFSET, DATA_BYTES);
  link_end_post(&ends[0], round, FLAG_OFFSET, 0);
  link_end_await(&ends[1], FLAG_OFFSET, round);
  return has_data_landed();
}

/* The same, but the flag is a plain RDMA write behind the data, on the same queue pair. */
static bool send_and_write_flag(uint64_t round) {
  memset(ends[0].arena + DATA_OFFSET, (int)round, DATA_BYTES);
  memcpy(ends[0].arena + FLAG_OFFSET, &round, sizeof round);
  link_end_post(&ends[0], DATA_OFFSET, DATA_OFFSET, DATA_BYTES);
  link_end_post(&ends[0], FLAG_OFFSET, FLAG_OFFSET, sizeof round);
  link_end_await(&ends[1], FLAG_OFFSET, round);

  bool was_in_order = has_data_landed();
  while (ends[0].completed < ends[0].posted) assert_int_equal(link_ends_progress(), 0);
  return was_in_order;
}

static void a_flag_that_is_a_plain_write_passes_its_data(void **state) {
  (void)state;
  link_ends_open(false);

  uint32_t overtaken = 0;
  for (uint64_t round = 1; round <= ROUNDS; round++) overtaken += !send_and_write_flag(round);
  assert_true(overtaken > 0);
}

static void a_store_never_passes_its_data(void **state) {
  const char *const queue_pairs[] = {"1", "2", "8", "32"};
  for (size_t i = 0; i < 4 * COUNT_OF(queue_pairs); i++) {
    if (i > 0) link_ends_close(state);
    set(SETTING_IB_QUEUE_PAIRS, queue_pairs[i / 4]);
    set(SETTING_IB_SPLIT, i % 2 ? "1" : "0");
    link_ends_open(i / 2 % 2);

    for (uint64_t round = 1; round <= ROUNDS; round++) assert_true(send_and_signal(round));
  }
}

static void an_old_credit_never_replaces_a_newer_one(void **state) {
  for (int on_gpu = 0; on_gpu < 2; on_gpu++) {
    if (on_gpu) link_ends_close(state);
    set(SETTING_IB_QUEUE_PAIRS, "3");
    link_ends_open(on_gpu);

    uint64_t seen = 0;
    const uint64_t *credit = (const uint64_t *)(ends[1].arena + FLAG_OFFSET);
    for (uint64_t value = 1; seen < ROUNDS; value++) {
      if (value <= ROUNDS && value % 3 == 0) link_end_post(&ends[0], DATA_OFFSET, DATA_OFFSET, DATA_BYTES);
      if (value <= ROUNDS) link_end_post(&ends[0], value, FLAG_OFFSET, 0);
      assert_int_equal(link_ends_progress(), 0);

      uint64_t now = __atomic_load_n(credit, __ATOMIC_ACQUIRE);
      assert_true(now >= seen);
      seen = now;
    }
  }
}

static void writes_take_the_queue_pairs_in_turn_or_are_split_over_them(void **state) {
  enum { PAIRS = 4 };
  set(SETTING_IB_QUEUE_PAIRS, "4");
  link_ends_open(false);
  for (uint32_t i = 0; i < PAIRS; i++) {
    assert_int_equal(pair_at(0, FIRST_DATA_QUEUE_PAIR + i)->bytes_written, 0);
    assert_true(send_and_signal(i + 1));
    assert_int_equal(pair_at(0, FIRST_DATA_QUEUE_PAIR + i)->bytes_written, DATA_BYTES);
    assert_int_equal(pair_at(0, FIRST_DATA_QUEUE_PAIR + i)->messages, 1);
  }

  link_ends_close(state);
  set(SETTING_IB_SPLIT, "1");
  link_ends_open(false);
  assert_true(send_and_signal(ANY_FILL));
  for (uint32_t i = 0; i < PAIRS; i++) {
    assert_int_equal(pair_at(0, FIRST_DATA_QUEUE_PAIR + i)->bytes_written, DATA_BYTES / PAIRS);
    assert_int_equal(pair_at(0, FIRST_DATA_QUEUE_PAIR + i)->messages, 1);
  }
}

static void the_classes_reach_every_queue_pair_and_credits_may_have_their_own(void **state) {
  set(SETTING_IB_QUEUE_PAIRS, "2");
  set(SETTING_IB_TRAFFIC_CLASS, "106");
  set(SETTING_IB_SERVICE_LEVEL, "5");
  set(SETTING_IB_PKEY, "3");
  link_ends_open(false);
  for (uint32_t i = 0; i < link_at(0)->queue_pair_count; i++) {
    assert_int_equal(pair_at(0, i)->route.grh.traffic_class, 106);
    assert_int_equal(pair_at(0, i)->route.sl, 5);
    assert_int_equal(pair_at(0, i)->partition, 3);
  }

  link_ends_close(state);
  set(SETTING_IB_CREDIT_CLASS, "192");
  link_ends_open(false);
  link_end_post(&ends[0], 1, FLAG_OFFSET, 0);
  assert_int_equal(pair_at(0, CREDIT_QUEUE_PAIR)->messages, 1);
  assert_int_equal(pair_at(0, CREDIT_QUEUE_PAIR)->route.grh.traffic_class, 192);
  assert_int_equal(pair_at(0, FIRST_DATA_QUEUE_PAIR)->route.grh.traffic_class, 106);
}

static bool is_relaxed(const struct ibv_mr *region) {
  return ((const nic_region *)region)->access & IBV_ACCESS_RELAXED_ORDERING;
}

static void ordering_is_relaxed_for_data_unless_that_is_turned_off_and_never_for_flags(void **state) {
  link_ends_open(true);
  assert_true(is_relaxed(link_at(0)->rank->arena_region));
  assert_false(is_relaxed(link_at(0)->rank->strict_region));

  link_ends_close(state);
  set(SETTING_IB_RELAXED_ORDERING, "0");
  link_ends_open(true);
  assert_false(is_relaxed(link_at(0)->rank->arena_region));
}

static uint64_t flushes_at(int end) { return ((const nic_queue_pair *)link_at(end)->rank->loopback.queue_pair)->reads; }

static void only_a_gpu_that_asks_for_it_is_flushed_and_only_after_data(void **state) {
  (void)state;
  link_ends_open(true);
  for (int sender = 0; sender < 2; sender++) {
    link_end_post(&ends[sender], DATA_OFFSET, DATA_OFFSET, DATA_BYTES);
    link_end_post(&ends[sender], 1, FLAG_OFFSET, 0);
    link_end_post(&ends[sender], 2, FLAG_OFFSET, 0);
    link_end_await(&ends[!sender], FLAG_OFFSET, 2);
  }
  assert_int_equal(flushes_at(0), 0);
  assert_int_equal(flushes_at(1), 1);
}

#define CASE(name) TEST(name, .set_up = start_from_defaults, .tear_down = link_ends_close)

TEST_SUITE(verbs_link) {
  const test_case cases[] = {
      CASE(a_flag_that_is_a_plain_write_passes_its_data),
      CASE(a_store_never_passes_its_data),
      CASE(an_old_credit_never_replaces_a_newer_one),
      CASE(writes_take_the_queue_pairs_in_turn_or_are_split_over_them),
      CASE(the_classes_reach_every_queue_pair_and_credits_may_have_their_own),
      CASE(ordering_is_relaxed_for_data_unless_that_is_turned_off_and_never_for_flags),
      CASE(only_a_gpu_that_asks_for_it_is_flushed_and_only_after_data),
  };
  return RUN_CASES(cases);
}
