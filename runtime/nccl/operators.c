/* The operators that a user makes, which are premultiplied sums. An operator's number is its index in its handle's
 * list, plus BUILT_IN_OPERATORS. */
#include <string.h>

#include "kernels/types.h"
#include "runtime/base/api.h"
#include "runtime/base/names.h"
#include "runtime/nccl/layer.h"

/* Returns NULL if no live operator has that number. The caller holds the handle's lock. */
static premul_sum *find_operator(const handle *nccl_comm, int op) {
  uint32_t index = (uint32_t)op - BUILT_IN_OPERATORS;
  if (index >= nccl_comm->operators.count) return NULL;

  premul_sum *sum = &nccl_comm->operators.at[index];
  return sum->is_live ? sum : NULL;
}

status bind_user_operator(queued_call *queued, int op) {
  handle *nccl_comm = queued->nccl_comm;

  /* The call takes a copy, since the operator may be destroyed before its group ends. */
  pthread_mutex_lock(&nccl_comm->lock);
  const premul_sum *found = find_operator(nccl_comm, op);
  premul_sum sum = found ? *found : (premul_sum){0};
  pthread_mutex_unlock(&nccl_comm->lock);

  if (!sum.is_live) return FAIL(ERROR_ARGUMENT, "%d is no operator of this communicator", op);
  if (sum.type != queued->call.type)
    return FAIL(ERROR_ARGUMENT, "the operator was made for %s, not for %s", type_names[sum.type],
                type_names[queued->call.type]);

  queued->call.op = WEFT_PREMUL_SUM;
  queued->call.scalar_is_on_device = sum.is_on_device;
  queued->call.scalar = sum.address;
  queued->host_scalar = sum.value;
  return OK;
}

/* Gives the operator the lowest number that is free. The caller holds the handle's lock. */
static status store_operator(handle *nccl_comm, premul_sum sum, int *op) {
  uint32_t index = 0;
  while (index < nccl_comm->operators.count && nccl_comm->operators.at[index].is_live) index++;
  *op = BUILT_IN_OPERATORS + (int)index;

  if (index == nccl_comm->operators.count) return VECTOR_PUSH(&nccl_comm->memory, nccl_comm->operators, sum);
  nccl_comm->operators.at[index] = sum;
  return OK;
}

static status create_operator(int *op, const void *scalar, int type, int residence, handle *nccl_comm) {
  REQUIRE(op);
  REQUIRE(scalar);
  if ((unsigned)type >= ELEMENT_TYPES) return FAIL(ERROR_ARGUMENT, "%d is no type", type);
  if (residence != SCALAR_ON_DEVICE && residence != SCALAR_ON_HOST)
    return FAIL(ERROR_ARGUMENT, "%d is no residence", residence);

  /* A scalar on the host is read here, and one on the device each time that a call runs. */
  premul_sum sum = {.is_live = true, .is_on_device = residence == SCALAR_ON_DEVICE, .type = type};
  if (sum.is_on_device)
    sum.address = scalar;
  else
    memcpy(&sum.value, scalar, type_bytes(type));

  TRY(handle_enter(nccl_comm));
  pthread_mutex_lock(&nccl_comm->lock);
  status result = store_operator(nccl_comm, sum, op);
  pthread_mutex_unlock(&nccl_comm->lock);
  handle_leave(nccl_comm);
  return result;
}

nccl_result ncclRedOpCreatePreMulSum(int *op, const void *scalar, int type, int residence, handle *nccl_comm) {
  return REPORT_RESULT(create_operator(op, scalar, type, residence, nccl_comm));
}

static status destroy_operator(int op, handle *nccl_comm) {
  TRY(handle_lock(nccl_comm));
  premul_sum *sum = find_operator(nccl_comm, op);
  if (sum) sum->is_live = false;
  /* The operators of a communicator that has ended went with it, and destroying one afterwards is no error. */
  bool is_valid = sum || handle_has_ended(nccl_comm);
  pthread_mutex_unlock(&nccl_comm->lock);

  return is_valid ? OK : FAIL(ERROR_ARGUMENT, "%d is no operator that was made on this communicator", op);
}

nccl_result ncclRedOpDestroy(int op, handle *nccl_comm) { return REPORT_RESULT(destroy_operator(op, nccl_comm)); }
