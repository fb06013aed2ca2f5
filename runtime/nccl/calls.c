/* The collectives, sends and receives, and their operators. */
#include <string.h>

#include "runtime/nccl/layer.h"

static scaled_sum *find_sum(const handle *h, int op) {
  uint32_t index = (uint32_t)op - BUILT_IN_OPERATORS;
  return index < h->sums.count && h->sums.at[index].live ? &h->sums.at[index] : NULL;
}

/* The call takes a copy, since the operator may be destroyed before its group ends. */
static status bind_sum(queued_call *queued, int op) {
  handle *h = queued->handle;
  pthread_mutex_lock(&h->lock);
  scaled_sum sum = find_sum(h, op) ? *find_sum(h, op) : (scaled_sum){0};
  pthread_mutex_unlock(&h->lock);
  if (!sum.live) return FAIL(ERROR_ARGUMENT, "%d is no operator of this communicator", op);
  if (sum.type != queued->call.type)
    return FAIL(ERROR_ARGUMENT, "the operator was made for %s, not for %s", type_names[sum.type],
                type_names[queued->call.type]);
  queued->call.op = WEFT_PREMUL_SUM;
  queued->call.scalar_is_on_device = sum.on_device;
  queued->call.scalar = sum.address;
  queued->scalar = sum.value;
  return OK;
}

static status check_call(queued_call *queued, int op, int other) {
  uint32_t ranks = comm_ranks(queued->handle->comm);
  if ((unsigned)queued->call.type >= ELEMENT_TYPES)
    return FAIL(ERROR_ARGUMENT, "%d is no type", (int)queued->call.type);
  if ((uint32_t)other >= ranks)
    return FAIL(ERROR_ARGUMENT, "%s %d is not among the %u ranks", is_p2p(&queued->call) ? "peer" : "root", other,
                ranks);
  if ((unsigned)op >= BUILT_IN_OPERATORS) return bind_sum(queued, op);
  queued->call.op = op;
  return OK;
}

/* `other` is the root or the peer. */
static status enqueue(weft_collective kind, const void *input, void *output, size_t count, int type, int op, int other,
                      handle *h, void *stream) {
  queued_call queued = {
      h, stream,
      .call = {sizeof(weft_call), NULL, input, output, count, type, .collective = kind, .root = other, .peer = other}};
  TRY(handle_enter(h, false));
  status result = check_call(&queued, op, other);
  handle_leave(h);
  return result == OK ? group_add_call(&queued) : result;
}

#define ENQUEUE(...) ANSWER(group_note(enqueue(__VA_ARGS__, h, stream)))

nccl_result ncclAllReduce(const void *input, void *output, size_t count, int type, int op, handle *h, void *stream) {
  return ENQUEUE(WEFT_ALLREDUCE, input, output, count, type, op, 0);
}

nccl_result ncclReduce(const void *input, void *output, size_t count, int type, int op, int root, handle *h,
                       void *stream) {
  return ENQUEUE(WEFT_REDUCE, input, output, count, type, op, root);
}

nccl_result ncclReduceScatter(const void *input, void *output, size_t count, int type, int op, handle *h,
                              void *stream) {
  return ENQUEUE(WEFT_REDUCESCATTER, input, output, count, type, op, 0);
}

nccl_result ncclBroadcast(const void *input, void *output, size_t count, int type, int root, handle *h, void *stream) {
  return ENQUEUE(WEFT_BROADCAST, input, output, count, type, WEFT_SUM, root);
}

nccl_result ncclBcast(void *buffer, size_t count, int type, int root, handle *h, void *stream) {
  return ENQUEUE(WEFT_BROADCAST, buffer, buffer, count, type, WEFT_SUM, root);
}

nccl_result ncclAllGather(const void *input, void *output, size_t count, int type, handle *h, void *stream) {
  return ENQUEUE(WEFT_ALLGATHER, input, output, count, type, WEFT_SUM, 0);
}

nccl_result ncclAlltoAll(const void *input, void *output, size_t count, int type, handle *h, void *stream) {
  return ENQUEUE(WEFT_ALLTOALL, input, output, count, type, WEFT_SUM, 0);
}

nccl_result ncclGather(const void *input, void *output, size_t count, int type, int root, handle *h, void *stream) {
  return ENQUEUE(WEFT_GATHER, input, output, count, type, WEFT_SUM, root);
}

nccl_result ncclScatter(const void *input, void *output, size_t count, int type, int root, handle *h, void *stream) {
  return ENQUEUE(WEFT_SCATTER, input, output, count, type, WEFT_SUM, root);
}

nccl_result ncclSend(const void *input, size_t count, int type, int peer, handle *h, void *stream) {
  return ENQUEUE(WEFT_SEND, input, NULL, count, type, WEFT_SUM, peer);
}

nccl_result ncclRecv(void *output, size_t count, int type, int peer, handle *h, void *stream) {
  return ENQUEUE(WEFT_RECEIVE, NULL, output, count, type, WEFT_SUM, peer);
}

static status create_sum(int *op, const void *scalar, int type, int residence, handle *h) {
  REQUIRE(op);
  REQUIRE(scalar);
  if ((unsigned)type >= ELEMENT_TYPES) return FAIL(ERROR_ARGUMENT, "%d is no type", type);
  if (residence != SCALAR_ON_DEVICE && residence != SCALAR_ON_HOST)
    return FAIL(ERROR_ARGUMENT, "%d is no residence", residence);
  scaled_sum sum = {true, residence == SCALAR_ON_DEVICE, type, .address = scalar};
  if (!sum.on_device) memcpy(&sum.value, scalar, type_bytes(type));
  TRY(handle_enter(h, false));
  pthread_mutex_lock(&h->lock);
  uint32_t index = 0;
  while (index < h->sums.count && h->sums.at[index].live) index++;
  status result = index < h->sums.count ? (h->sums.at[index] = sum, OK) : VECTOR_PUSH(&h->memory, h->sums, sum);
  pthread_mutex_unlock(&h->lock);
  handle_leave(h);
  *op = BUILT_IN_OPERATORS + (int)index;
  return result;
}

nccl_result ncclRedOpCreatePreMulSum(int *op, const void *scalar, int type, int residence, handle *h) {
  return ANSWER(create_sum(op, scalar, type, residence, h));
}

/* Those of a communicator that has ended went with it. */
static status destroy_sum(int op, handle *h) {
  TRY(handle_lock(h));
  scaled_sum *sum = find_sum(h, op);
  bool known = sum || h->state >= DESTROYED;
  if (sum) sum->live = false;
  pthread_mutex_unlock(&h->lock);
  return known ? OK : FAIL(ERROR_ARGUMENT, "%d is no operator that was made on this communicator", op);
}

nccl_result ncclRedOpDestroy(int op, handle *h) { return ANSWER(destroy_sum(op, h)); }
