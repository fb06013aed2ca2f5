/* The calls of the NCCL interface, with ranks as threads or processes, and the ways in which its clients group them. */
#include <string.h>

#include "runtime/nccl/layer.h"
#include "tests/nccl/nccl_ranks.h"

static nccl_result make_call(const weft_call *c, int op, handle *h, void *stream) {
  int type = c->type;
  switch (c->collective) {
  case WEFT_ALLREDUCE: return ncclAllReduce(c->input, c->output, c->count, type, op, h, stream);
  case WEFT_ALLGATHER: return ncclAllGather(c->input, c->output, c->count, type, h, stream);
  case WEFT_REDUCESCATTER: return ncclReduceScatter(c->input, c->output, c->count, type, op, h, stream);
  case WEFT_ALLTOALL: return ncclAlltoAll(c->input, c->output, c->count, type, h, stream);
  case WEFT_REDUCE: return ncclReduce(c->input, c->output, c->count, type, op, c->root, h, stream);
  case WEFT_GATHER: return ncclGather(c->input, c->output, c->count, type, c->root, h, stream);
  case WEFT_SCATTER: return ncclScatter(c->input, c->output, c->count, type, c->root, h, stream);
  default:
    return c->input == c->output ? ncclBcast(c->output, c->count, type, c->root, h, stream)
                                 : ncclBroadcast(c->input, c->output, c->count, type, c->root, h, stream);
  }
}

/* As nccl-tests does, it destroys its operator before the group ends. Odd ranks keep their scalar on the device. */
static status run_in_group(job_rank *self, const weft_call *call, size_t call_count) {
  (void)call_count; /* a single trial is one call */
  int op = call->op;
  bool on_device = self->rank % 2;
  char *spare = self->memory + self->size - sizeof(uint64_t);
  if (op == WEFT_PREMUL_SUM)
    NCCL(ncclRedOpCreatePreMulSum(&op, on_device ? spare : call->scalar, call->type,
                                  on_device ? SCALAR_ON_DEVICE : SCALAR_ON_HOST, self->guest));
  NCCL(ncclGroupStart());
  NCCL(make_call(call, op, self->guest, self->stream));
  if (call->op == WEFT_PREMUL_SUM) NCCL(ncclRedOpDestroy(op, self->guest));
  TRY(self->device->backend->copy(self->device, spare, call->scalar, sizeof(uint64_t), self->stream));
  NCCL(ncclGroupEnd());
  return OK;
}

static void every_collective_type_and_operator_is_right(void **state) {
  (void)state;
  job *j = start_guests(4);
  for (collective c = COLLECTIVE_ALLREDUCE; c <= COLLECTIVE_SCATTER; c++) {
    weft_plan *shape;
    algorithm_spec wanted = builtin_example(4, c, c % 4);
    EXPECT_OK(plan_generate(&wanted, &shape));
    for (uint32_t k = 0; k < ELEMENT_TYPES * (collectives[c].reduces ? OPERATORS : 1);
         k += (uint32_t)test_setting("STRIDE", 1))
      run_trial(
          j,
          (trial){.plan = shape, .where = scramble(k) % 2, .input_shift = k % 3, .selects = true, .run = run_in_group},
          (sample_options){k % ELEMENT_TYPES, k / ELEMENT_TYPES, k % 5 ? 1 + k : 3001, k, false});
    weft_plan_free(shape);
  }
  end_guests(j);
}

/* RaNNC's pattern. Ranks of one process on one GPU cannot share its default stream. */
static status make_2048_calls(job_rank *self, void *context) {
  enum { CALLS = 2048, EACH = 5 };
  void *stream = comm_peers(self->comm)->peers[self->rank].gpu_ranks_in_process > 1 ? self->stream : NULL;
  (void)context;
  TRY(put_numbers(self, 0, (size_t)CALLS * EACH, (int32_t)self->rank + 1));
  NCCL(ncclGroupStart());
  NCCL(ncclGroupStart());
  for (int i = 0; i < CALLS; i++) {
    int32_t *at = number_at(self, (size_t)i * EACH);
    if (i % 4 < 2) NCCL(ncclAllReduce(at, at, EACH, WEFT_I32, i % 4 ? WEFT_MAX : WEFT_SUM, self->guest, stream));
    if (i % 4 == 2) NCCL(ncclBcast(at, EACH, WEFT_I32, i / 4 % 4, self->guest, stream));
    if (i % 4 == 3) NCCL(ncclReduce(at, at, EACH, WEFT_I32, WEFT_SUM, i / 4 % 4, self->guest, stream));
  }
  NCCL(ncclGroupEnd());
  TRY(self->device->backend->stream_synchronize(self->device, stream));
  TRY(expect_numbers(self, 0, EACH, (int32_t)self->rank + 1));
  NCCL(ncclGroupEnd());
  TRY(self->device->backend->stream_synchronize(self->device, stream));
  for (uint32_t i = 0; i < CALLS; i++)
    if (i % 4 < 3 || i / 4 % 4 == self->rank)
      TRY(expect_numbers(self, (size_t)i * EACH, EACH, i % 4 == 1 ? 4 : i % 4 == 2 ? 1 + (int32_t)i / 4 % 4 : 10));
  return OK;
}

static void nothing_of_2048_calls_runs_before_the_outermost_group_ends(void **state) {
  (void)state;
  with_guests(4, make_2048_calls);
}

/* PyTorch's uneven all-to-all, with all receives first. */
static status post_every_peer(job_rank *self, void *context) {
  enum { ROOM = 20000 };
  (void)context;
  for (uint32_t peer = 0; peer < 4; peer++)
    TRY(put_numbers(self, (size_t)peer * ROOM, ROOM, (int32_t)(10 * self->rank + peer)));
  NCCL(ncclGroupStart());
  for (size_t k = 0; k < 8; k++) {
    size_t peer = k % 4, count = (k < 4 ? peer + 2 * (size_t)self->rank : self->rank + 2 * peer) % 5 * 4999;
    if (k < 4)
      NCCL(ncclRecv(count ? number_at(self, (4 + peer) * ROOM) : NULL, count, WEFT_I32, (int)peer, self->guest,
                    self->stream));
    if (k >= 4)
      NCCL(
          ncclSend(count ? number_at(self, peer * ROOM) : NULL, count, WEFT_I32, (int)peer, self->guest, self->stream));
  }
  NCCL(ncclGroupEnd());
  for (size_t peer = 0; peer < 4; peer++)
    TRY(expect_numbers(self, (4 + peer) * ROOM, (peer + 2 * (size_t)self->rank) % 5 * 4999,
                       (int32_t)(10 * peer + self->rank)));
  return OK;
}

static void sends_and_receives_may_be_empty_or_to_the_rank_itself(void **state) {
  (void)state;
  with_guests(4, post_every_peer);
}

/* torchcomms' uneven all-gather. */
static status broadcast_from_each(job_rank *self, void *context) {
  (void)context;
  TRY(put_numbers(self, 0, 100, (int32_t)self->rank));
  NCCL(ncclGroupStart());
  for (size_t root = 0; root < 4; root++)
    NCCL(ncclBroadcast(root == self->rank ? self->memory : NULL, number_at(self, 100 + 100 * root), 30 * root, WEFT_I32,
                       (int)root, self->guest, self->stream));
  NCCL(ncclReduce(self->memory, self->rank == 1 ? number_at(self, 500) : NULL, 100, WEFT_I32, WEFT_SUM, 1, self->guest,
                  self->stream));
  NCCL(ncclGroupEnd());
  for (size_t root = 0; root < 4; root++) TRY(expect_numbers(self, 100 + 100 * root, 30 * root, (int32_t)root));
  return expect_numbers(self, 500, self->rank == 1 ? 100 : 0, 6);
}

static void away_from_the_root_a_buffer_may_be_null(void **state) {
  (void)state;
  with_guests(4, broadcast_from_each);
}

static status scale_alone(job_rank *self, void *context) {
  int op;
  (void)context;
  TRY(put_numbers(self, 0, 10, 7));
  NCCL(ncclRedOpCreatePreMulSum(&op, &(int32_t){3}, WEFT_I32, SCALAR_ON_HOST, self->guest));
  NCCL(ncclAllReduce(self->memory, number_at(self, 10), 10, WEFT_I32, op, self->guest, self->stream));
  return expect_numbers(self, 10, 10, 21);
}

static void a_single_rank_still_copies_and_scales(void **state) {
  (void)state;
  with_guests(1, scale_alone);
}

static status make_mistakes(job_rank *self, void *context) {
  handle *h = self->guest;
  void *at = self->memory, *stream = self->stream;
  int op;
  (void)context;
  if (self->rank) return expect_sum(self, h, 3);
  EXPECT_RESULT(ncclGroupEnd(), RESULT_INVALID_USAGE, "ncclGroupEnd: no group is open");
  EXPECT_RESULT(ncclAllReduce(at, at, 0, 12, WEFT_SUM, h, stream), RESULT_INVALID_ARGUMENT, "12 is no type");
  EXPECT_RESULT(ncclAllReduce(at, at, 1, WEFT_I32, 5, h, stream), RESULT_INVALID_ARGUMENT, "5 is no operator");
  EXPECT_RESULT(ncclAllReduce(NULL, at, 1, WEFT_I32, WEFT_SUM, h, stream), RESULT_INVALID_ARGUMENT,
                "the input is NULL");
  EXPECT_RESULT(ncclBcast(at, 0, WEFT_I32, 2, h, stream), RESULT_INVALID_ARGUMENT, "root 2 is not among");
  EXPECT_RESULT(ncclRecv(at, 1, WEFT_I32, -1, h, stream), RESULT_INVALID_ARGUMENT, "peer -1 is not among");
  EXPECT_RESULT(ncclSend(at, 1, WEFT_I32, 0, h, stream), RESULT_INVALID_USAGE, "must be in one group");
  EXPECT_RESULT(ncclSend(at, 1, WEFT_I32, 1, NULL, stream), RESULT_INVALID_ARGUMENT, "is NULL");
  NCCL(ncclAllReduce(NULL, NULL, 0, WEFT_I32, WEFT_SUM, h, stream));
  NCCL(ncclRedOpCreatePreMulSum(&op, &(float){2}, WEFT_F32, SCALAR_ON_HOST, h));
  EXPECT_RESULT(ncclAllReduce(at, at, 1, WEFT_I32, op, h, stream), RESULT_INVALID_ARGUMENT,
                "made for f32, not for i32");
  NCCL(ncclRedOpDestroy(op, h));
  EXPECT_RESULT(ncclRedOpDestroy(op, h), RESULT_INVALID_ARGUMENT, "no operator");
  EXPECT_RESULT(ncclRedOpDestroy(WEFT_SUM, h), RESULT_INVALID_ARGUMENT, "no operator");

  NCCL(ncclGroupStart());
  NCCL(ncclAllReduce(at, at, 7, WEFT_I32, WEFT_SUM, h, stream));
  EXPECT_RESULT(ncclBcast(at, 1, WEFT_I32, 9, h, stream), RESULT_INVALID_ARGUMENT, "");
  EXPECT_RESULT(ncclGroupEnd(), RESULT_INVALID_ARGUMENT, "ncclGroupEnd: root 9");
  NCCL(ncclGroupStart());
  NCCL(ncclAllReduce(at, at, 7, WEFT_I32, WEFT_SUM, h, stream));
  EXPECT_RESULT(ncclGroupSimulateEnd(NULL), RESULT_INVALID_ARGUMENT, "ncclGroupSimulateEnd");
  handle *child;
  NCCL(ncclGroupStart());
  NCCL(ncclAllReduce(at, at, 7, WEFT_I32, WEFT_SUM, h, stream));
  NCCL(ncclCommSplit(h, 0, 0, &child, NULL));
  EXPECT_RESULT(ncclGroupEnd(), RESULT_INVALID_USAGE, "cannot both");
  REQUIRE_THAT(!child);
  return expect_sum(self, h, 3);
}

static void a_refused_call_or_group_runs_nothing_and_spoils_nothing(void **state) {
  (void)state;
  with_guests(2, make_mistakes);
}

/* Each call works on the result of the one before, which was on the other stream. */
static status alternate(job_rank *self, void *const *streams, int calls) {
  for (int i = 0; i < calls; i++)
    NCCL(ncclAllReduce(self->memory, self->memory, 50000, WEFT_I32, WEFT_SUM, self->guest, streams[i % 2]));
  return OK;
}

static status use_two_streams(job_rank *self, void *context) {
  device *d = self->device;
  void *streams[2] = {self->stream, NULL}, *graph;
  (void)context;
  TRY(d->backend->stream_create(d, &streams[1]));
  TRY(put_numbers(self, 0, 50001, 1));
  TRY(alternate(self, streams, 11));
  TRY(expect_numbers(self, 0, 50000, 1 << 11));
  NCCL(ncclGroupStart());
  NCCL(ncclAllReduce(number_at(self, 50000), number_at(self, 50000), 1, WEFT_I32, WEFT_SUM, self->guest, streams[1]));
  TRY(alternate(self, streams, 1));
  NCCL(ncclGroupEnd());
  TRY(expect_numbers(self, 0, 50000, 1 << 12));

  TRY(d->backend->capture_begin(d, self->stream));
  NCCL(ncclGroupStart());
  TRY(alternate(self, streams, 2));
  EXPECT_RESULT(ncclGroupEnd(), RESULT_INVALID_USAGE, "all be in one capture");
  TRY(alternate(self, streams, 1));
  TRY(d->backend->capture_end(d, self->stream, &graph));
  for (int replay = 0; replay < 3; replay++) TRY(d->backend->graph_launch(d, graph, self->stream));
  TRY(expect_numbers(self, 0, 50000, 1 << 15));
  TRY(job_meet(self));
  d->backend->graph_destroy(d, graph);
  d->backend->stream_destroy(d, streams[1]);
  return expect_sum(self, self->guest, 3);
}

static void calls_keep_their_order_across_streams_and_may_be_captured(void **state) {
  (void)state;
  if (!on_gpu()) skip();
  with_guests(2, use_two_streams);
}

static status double_numbers(job_rank *self, size_t count, void *stream) {
  NCCL(ncclAllReduce(self->memory, self->memory, count, WEFT_I32, WEFT_SUM, self->guest, stream));
  return OK;
}

/* Two ranks double the same numbers by turns in a graph and eagerly, on two streams that they do not order. */
static status mix_graph_and_eager_calls(job_rank *self, void *context) {
  enum { COUNT = 50000, ROUNDS = 5, GRAPH_CALLS = 3 };
  const backend *gpu = self->device->backend;
  void *other_stream, *graph;
  (void)context;
  TRY(gpu->stream_create(self->device, &other_stream));
  TRY(put_numbers(self, 0, COUNT, 1));

  TRY(gpu->capture_begin(self->device, other_stream));
  for (int i = 0; i < GRAPH_CALLS; i++) TRY(double_numbers(self, COUNT, other_stream));
  TRY(gpu->capture_end(self->device, other_stream, &graph));
  TRY(job_meet(self));

  for (int round = 0; round < ROUNDS; round++) {
    TRY(gpu->graph_launch(self->device, graph, other_stream));
    TRY(double_numbers(self, COUNT, self->stream));
  }
  TRY(expect_numbers(self, 0, COUNT, 1 << ROUNDS * (GRAPH_CALLS + 1)));

  TRY(job_meet(self));
  gpu->graph_destroy(self->device, graph);
  gpu->stream_destroy(self->device, other_stream);
  return OK;
}

static void a_graph_may_be_launched_beside_eager_calls(void **state) {
  (void)state;
  with_guests(2, mix_graph_and_eager_calls);
}

static status capture_one_call(job_rank *self, void *context) {
  const backend *gpu = self->device->backend;
  void *graph;
  (void)context;
  TRY(gpu->capture_begin(self->device, self->stream));
  TRY(double_numbers(self, 1, self->stream));
  TRY(gpu->capture_end(self->device, self->stream, &graph));
  gpu->graph_destroy(self->device, graph);

  const char *variable = getenv("NCCL_GRAPH_MIXING_SUPPORT");
  const bool is_off = variable && strcmp(variable, "0") == 0;
  REQUIRE_THAT((((handle *)self->guest)->order.replayed.node == NULL) == is_off);
  return OK;
}

static void a_graph_records_an_event_unless_mixing_is_off(void **state) {
  (void)state;
  with_guests(2, capture_one_call);
}

static status use_registered(job_rank *self, void *context) {
  enum { COUNT = 200000 };
  void *memory, *token, *window;
  (void)context;
  NCCL(ncclMemAlloc(&memory, COUNT * sizeof(int32_t)));
  TRY(job_meet(self));
  for (int round = 0; round < 6; round++) {
    NCCL(round % 2 ? ncclCommRegister(self->guest, memory, COUNT * sizeof(int32_t), &token)
                   : ncclCommWindowRegister(self->guest, memory, COUNT * sizeof(int32_t), &window, 1));
    TRY(put_numbers(self, 0, COUNT, round + (int32_t)self->rank));
    TRY(copy_and_wait(self, memory, self->memory, COUNT * sizeof(int32_t)));
    NCCL(ncclAllReduce(memory, memory, COUNT, WEFT_I32, WEFT_SUM, self->guest, self->stream));
    TRY(copy_and_wait(self, self->memory, memory, COUNT * sizeof(int32_t)));
    TRY(expect_numbers(self, 0, COUNT, 4 * round + 6));
    /* Only a call that reads its peers' buffers has such an entry mode. */
    if (round % 2 == 0 && !getenv("WEFT_TRANSPORT"))
      REQUIRE_THAT(((handle *)self->guest)->comm->enqueuer.builder.items.at->entry_mode > ENTRY_STAGED);
    NCCL(round % 2 ? ncclCommDeregister(self->guest, token) : ncclCommWindowDeregister(self->guest, window));
  }
  TRY(job_meet(self));
  NCCL(ncclMemFree(memory));
  if (self->rank) return OK;
  EXPECT_RESULT(ncclCommDeregister(self->guest, &token), RESULT_INVALID_USAGE, "is not registered");
  EXPECT_RESULT(ncclMemFree(&token), RESULT_INVALID_ARGUMENT, "was not given by ncclMemAlloc");
  return OK;
}

static void windows_and_registered_memory_are_used_in_place(void **state) {
  (void)state;
#ifdef __SANITIZE_THREAD__
  skip(); /* each rank maps the flags at an address of its own, so TSan misses the order that they give */
#endif
  with_guests(4, use_registered);
}

/* Each rank's segment for rank r holds 10 * (r + 1) and its own number. */
static status put_segments(job_rank *self, size_t count) {
  for (uint32_t rank = 0; rank < 4; rank++)
    TRY(put_numbers(self, rank * count, count, (int32_t)(10 * (rank + 1) + self->rank)));
  return OK;
}

static status take_shares_at_the_start(job_rank *self, void *context) {
  enum { ROOT = 2 };
  static const size_t counts[] = {3, 50001};
  const int32_t share = 10 * ((int32_t)self->rank + 1);
  (void)context;
  for (size_t i = 0; i < COUNT_OF(counts); i++) {
    TRY(put_segments(self, counts[i]));
    NCCL(ncclReduceScatter(self->memory, self->memory, counts[i], WEFT_I32, WEFT_SUM, self->guest, self->stream));
    TRY(expect_numbers(self, 0, counts[i], 4 * share + 0 + 1 + 2 + 3));

    TRY(put_segments(self, counts[i]));
    NCCL(ncclScatter(self->memory, self->memory, counts[i], WEFT_I32, ROOT, self->guest, self->stream));
    TRY(expect_numbers(self, 0, counts[i], share + ROOT));
  }
  return OK;
}

static void one_pointer_for_both_buffers_puts_the_share_at_the_start(void **state) {
  (void)state;
  with_guests(4, take_shares_at_the_start);
}

TEST_SUITE(nccl_calls) {
  const test_case cases[] = {
      TEST(nothing_of_2048_calls_runs_before_the_outermost_group_ends),
      TEST(sends_and_receives_may_be_empty_or_to_the_rank_itself),
      TEST(away_from_the_root_a_buffer_may_be_null),
      TEST(a_single_rank_still_copies_and_scales),
      TEST(a_refused_call_or_group_runs_nothing_and_spoils_nothing),
      TEST(calls_keep_their_order_across_streams_and_may_be_captured),
      TEST(a_graph_may_be_launched_beside_eager_calls, .gpu_only = true),
      TEST(a_graph_records_an_event_unless_mixing_is_off, .group = "mixing", .gpu_only = true),
      TEST(windows_and_registered_memory_are_used_in_place),
      /* Last, since its many threads slow all that follows under TSan. */
      TEST(every_collective_type_and_operator_is_right),
      TEST(one_pointer_for_both_buffers_puts_the_share_at_the_start),
  };
  return RUN_CASES(cases);
}
