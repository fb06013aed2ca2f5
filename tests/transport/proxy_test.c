/* A job's proxies over a transport that misbehaves on one link, and counts what each link carries. It wraps TCP. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/proxy/credits.h"
#include "runtime/select/builtin.h"
#include "support/clock.h"
#include "tests/support/suite.h"

enum { RANKS = 8, COUNT = 16, MEMORY_BYTES = 4096 };

typedef enum { WORKS, REFUSES_ADDRESS, BREAKS, BREAKS_ON_CREDIT, STALLS } behaviour;

static struct {
  job *job;
  _Atomic behaviour behaviour; /* of the link from `from` to `to` */
  atomic_uint from, to;
  atomic_uint stores[RANKS][RANKS]; /* by sender and receiver */
  atomic_uint finished;             /* ranks that have returned from a call */
} network;

typedef struct {
  void *tcp;
  const void *arena;
  uint32_t rank, peer; /* only a link has these */
} wrapped;

static uint32_t rank_of(const void *arena) {
  uint32_t rank = 0;
  while (network.job->at[rank].comm->arenas.own != arena) rank++;
  return rank;
}

static behaviour behaviour_of(const wrapped *link) {
  return link->rank == network.from && link->peer == network.to ? network.behaviour : WORKS;
}

static int open_rank(void *arena, size_t size, void **result, char *reason) {
  wrapped *rank = *result = calloc(1, sizeof *rank);
  if (!rank) return ENOMEM;
  rank->arena = arena;
  return tcp_transport.open(arena, size, &rank->tcp, reason);
}

static void close_rank(void *rank) {
  tcp_transport.close(((wrapped *)rank)->tcp);
  free(rank);
}

static int offer(void *rank, int socket, void **result, void *address) {
  wrapped *link = *result = malloc(sizeof *link);
  if (!link) return ENOMEM;
  *link = *(wrapped *)rank;
  link->rank = rank_of(link->arena);
  memcpy(address, &link->rank, sizeof link->rank);
  return tcp_transport.offer(link->tcp, socket, &link->tcp, NULL);
}

static int take_address(void *handle, const void *address) {
  wrapped *link = handle;
  memcpy(&link->peer, address, sizeof link->peer);
  return behaviour_of(link) == REFUSES_ADDRESS ? ENETUNREACH : 0;
}

static void disconnect(void *link) {
  tcp_transport.disconnect(((wrapped *)link)->tcp);
  free(link);
}

static int write_bytes(void *link, uint64_t from, uint64_t to, uint64_t size) {
  return behaviour_of(link) == STALLS ? EAGAIN : tcp_transport.write(((wrapped *)link)->tcp, from, to, size);
}

static int store_word(void *handle, uint64_t to, uint64_t value) {
  const wrapped *link = handle;
  network.stores[link->rank][link->peer]++;
  if (behaviour_of(link) == BREAKS_ON_CREDIT && to < CONTROL_BYTES) return ETIMEDOUT;
  return tcp_transport.store(link->tcp, to, value);
}

static int progress(void *link, uint64_t *completed) {
  return behaviour_of(link) == BREAKS ? EIO : tcp_transport.progress(((wrapped *)link)->tcp, completed);
}

static void misbehave(behaviour how, uint32_t from, uint32_t to) {
  network.from = from;
  network.to = to;
  network.behaviour = how;
}

static job *start(uint32_t ranks) {
  const char *path;
  weft_transport *plugin = blank_transport_plugin(&path);
  *plugin = (weft_transport){.size = sizeof *plugin,
                             .name = "wrapped",
                             .open = open_rank,
                             .close = close_rank,
                             .offer = offer,
                             .accept = take_address,
                             .disconnect = disconnect,
                             .write = write_bytes,
                             .store = store_word,
                             .progress = progress};

  misbehave(WORKS, NONE, NONE);
  network.job = start_job(ranks, (weft_comm_options){.transport = path, .blocks = 1});
  EXPECT_OK(job_reserve(network.job, MEMORY_BYTES));
  return network.job;
}

static status call(job_rank *self, weft_collective kind, const weft_plan *named) {
  char *output = kind == WEFT_ALLTOALL ? self->memory + MEMORY_BYTES / 2 : self->memory;
  weft_call made = {sizeof made, named, self->memory, output, COUNT, WEFT_I32, .collective = kind};
  TRY((status)weft_run(self->comm, &made, self->stream));
  return job_finish_calls(self);
}

static status alltoall(job_rank *self, void *unused) {
  (void)unused;
  status result = call(self, WEFT_ALLTOALL, NULL);
  network.finished++;
  return result;
}

static status broadcast(job_rank *self, void *unused) {
  (void)unused;
  return call(self, WEFT_BROADCAST, NULL);
}

typedef struct {
  rank_task task;
  const char *words;
} doomed_job;

/* Repeats a task until it fails, which must be for the expected reason. */
static status run_into_failure(job_rank *self, void *context) {
  const doomed_job *doomed = context;
  status result = OK;
  while (result == OK) result = doomed->task(self, NULL);

  if (result == ERROR_PEER && strstr(error_message(), doomed->words)) return OK;
  return FAIL(ERROR_INTERNAL, "rank %u got status %d: %s", self->rank, result, error_message());
}

/* After the first pass, a lane waits for its peer's credit before it makes any request that could meet the failure. */
static void a_link_that_cannot_be_made_in_a_later_call_is_named_on_every_rank(void **state) {
  (void)state;
  job *running = start(RANKS);
  misbehave(REFUSES_ADDRESS, 5, 3);
  for (int i = 0; i < 3; i++) EXPECT_OK(job_each(running, broadcast, NULL));

  doomed_job doomed = {alltoall, "the link from rank 5 to rank 3 could not be made: Network is unreachable"};
  EXPECT_OK(job_each(running, run_into_failure, &doomed));
}

static void a_link_that_breaks_under_data_is_named_on_every_rank(void **state) {
  (void)state;
  job *running = start(4);
  EXPECT_OK(job_each(running, alltoall, NULL));

  misbehave(BREAKS, 2, 1);
  doomed_job doomed = {alltoall, "the link from rank 2 to rank 1 broke: Input/output error"};
  EXPECT_OK(job_each(running, run_into_failure, &doomed));
}

/* In a broadcast, only credits go toward the root. */
static void a_link_that_breaks_under_a_credit_is_named_on_every_rank(void **state) {
  (void)state;
  job *running = start(4);
  EXPECT_OK(job_each(running, broadcast, NULL));

  misbehave(BREAKS_ON_CREDIT, 1, 0);
  doomed_job doomed = {broadcast, "the link from rank 1 to rank 0 broke: Connection timed out"};
  EXPECT_OK(job_each(running, run_into_failure, &doomed));
}

/* The stall ends only when all ranks but its two ends have finished their call. */
static status alltoall_past_a_stall(job_rank *self, void *unused) {
  TRY(alltoall(self, unused));
  if (network.finished >= self->job->ranks - 2) network.behaviour = WORKS;
  return OK;
}

static void a_link_without_room_holds_up_no_other(void **state) {
  (void)state;
  job *running = start(4);
  for (uint32_t peer = 1; peer < running->ranks; peer++) {
    network.finished = 0;
    misbehave(STALLS, 0, peer);
    EXPECT_OK(job_each(running, alltoall_past_a_stall, NULL));
  }
}

static uint32_t stores_outside_ring(void) {
  uint32_t stores = 0;
  for (uint32_t peer = 2; peer < RANKS - 1; peer++) stores += network.stores[0][peer];
  return stores;
}

static status many_ring_allreduces(job_rank *self, void *ring) {
  for (int i = 0; i < 100; i++) TRY(call(self, WEFT_ALLREDUCE, ring));
  return OK;
}

static bool has_heard_last_pass_of_rank_0(uint32_t rank) {
  const control_block *control = control_of(network.job->at[rank].comm->arenas.own);
  const proxy_fifo *fifo = network.job->at[0].comm->fifo;
  return __atomic_load_n(&control->peers[0].progress.opened, __ATOMIC_ACQUIRE) == fifo->progress.opened;
}

static void a_call_does_not_pay_for_the_links_of_earlier_calls(void **state) {
  (void)state;
  enum { WORDS_OF_PROGRESS = sizeof(rank_progress) / sizeof(uint64_t) };
  job *running = start(RANKS);
  algorithm_spec wanted = builtin_example(RANKS, COLLECTIVE_ALLREDUCE, 0);
  wanted.algorithm = ALGORITHM_RING;
  weft_plan *ring;
  EXPECT_OK(plan_generate(&wanted, &ring));
  EXPECT_OK(job_each(running, alltoall, NULL));
  EXPECT_OK(job_each(running, many_ring_allreduces, ring));

  /* The links that the ring does not use get only what the background sends, however many calls there are. */
  uint64_t start_ns = clock_ns();
  uint32_t stores_before = stores_outside_ring();
  EXPECT_OK(job_each(running, many_ring_allreduces, ring));
  uint32_t stores = stores_outside_ring() - stores_before;
  assert_true(stores <= WORDS_OF_PROGRESS * (2 + (clock_ns() - start_ns) / BACKGROUND_CREDIT_INTERVAL_NS));

  for (uint32_t rank = 1; rank < RANKS; rank++)
    while (!has_heard_last_pass_of_rank_0(rank)) sleep_ns(BACKGROUND_CREDIT_INTERVAL_NS);
  EXPECT_OK(job_each(running, alltoall, NULL));
  weft_plan_free(ring);
}

static void a_request_keeps_all_its_bits_and_is_not_taken_for_that_of_another_lap(void **state) {
  (void)state;
  const uint64_t longest = (UINT64_C(1) << REQUEST_PAYLOAD_BITS) - 1;
  const proxy_request sent = {
      .from = UINT64_MAX - 1, .to = longest, .size = longest - 2, .peer = MAX_RANKS - 1, .is_credit = true};
  for (uint64_t number = 5; number < UINT64_C(1) << 40; number *= 3) {
    const fifo_slot slot = pack_request(sent, number);
    const proxy_request taken = unpack_request(slot);
    assert_true(taken.from == sent.from && taken.to == sent.to && taken.size == sent.size);
    assert_true(taken.peer == sent.peer && taken.is_credit);

    for (int i = 0; i < REQUEST_WORDS; i++)
      assert_true(has_request_tag(slot.words[i], number) && !has_request_tag(slot.words[i], number + FIFO_SLOTS));
  }
  assert_false(has_request_tag(0, 0));
}

TEST_SUITE(proxy) {
  const test_case cases[] = {
      TEST(a_link_that_cannot_be_made_in_a_later_call_is_named_on_every_rank),
      TEST(a_link_that_breaks_under_data_is_named_on_every_rank),
      TEST(a_link_that_breaks_under_a_credit_is_named_on_every_rank),
      TEST(a_link_without_room_holds_up_no_other),
      TEST(a_call_does_not_pay_for_the_links_of_earlier_calls),
      TEST(a_request_keeps_all_its_bits_and_is_not_taken_for_that_of_another_lap),
  };
  return RUN_CASES(cases);
}
