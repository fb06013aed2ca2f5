/* The collectives, sends and receives. Each is checked, and then queued in the thread's group. */
#include "runtime/base/api.h"
#include "runtime/base/names.h"
#include "runtime/comm/comm.h"
#include "runtime/nccl/layer.h"

/* The arguments of any call, as the user gave them. Those that a function lacks stay zero, which is always valid. */
typedef struct {
  weft_collective kind;
  const void *input;
  void *output;
  size_t count;
  int type, op;
  int root_or_peer;
  const nccl_call_config *config;
} call_arguments;

/* Checks the arguments, and sets the call's operator. The caller is a user of the handle. */
static status check_call(queued_call *queued, const call_arguments *given) {
  if ((unsigned)given->type >= ELEMENT_TYPES) return FAIL(ERROR_ARGUMENT, "%d is no type", given->type);

  uint32_t ranks = comm_ranks(queued->nccl_comm->comm);
  if ((uint32_t)given->root_or_peer >= ranks)
    return FAIL(ERROR_ARGUMENT, "%s %d is not among the %u ranks", is_p2p(&queued->call) ? "peer" : "root",
                given->root_or_peer, ranks);

  if ((unsigned)given->op >= BUILT_IN_OPERATORS) return bind_user_operator(queued, given->op);
  queued->call.op = given->op;
  return OK;
}

static status read_call_config(const nccl_call_config *config, queued_call *queued) {
  if (!config) return OK;
  if (config->size < offsetof(nccl_call_config, extensions) || config->magic != CONFIG_MAGIC)
    return FAIL(ERROR_ARGUMENT, "the configuration was not set up by NCCL_COLLCONFIG_INITIALIZER");

  if (config->size >= sizeof *config) queued->launch_event = config->launch_event;
  return OK;
}

static status queue_call(const call_arguments *given, handle *nccl_comm, void *stream) {
  queued_call queued = {.nccl_comm = nccl_comm,
                        .stream = stream,
                        .call = {.size = sizeof(weft_call),
                                 .input = given->input,
                                 .output = given->output,
                                 .count = given->count,
                                 .type = given->type,
                                 .collective = given->kind,
                                 .root = given->root_or_peer,
                                 .peer = given->root_or_peer}};

  TRY(read_call_config(given->config, &queued));
  TRY(handle_enter(nccl_comm));
  status result = check_call(&queued, given);
  handle_leave(nccl_comm);
  if (result != OK) return result;

  return group_add_call(&queued);
}

static nccl_result enqueue(const char *function, const call_arguments *given, handle *nccl_comm, void *stream) {
  status result = queue_call(given, nccl_comm, stream);
  return report_result(function, group_record_result(result));
}

nccl_result ncclAllReduce(const void *input, void *output, size_t count, int type, int op, handle *nccl_comm,
                          void *stream) {
  call_arguments given = {
      .kind = WEFT_ALLREDUCE, .input = input, .output = output, .count = count, .type = type, .op = op};
  return enqueue(__func__, &given, nccl_comm, stream);
}

nccl_result ncclReduce(const void *input, void *output, size_t count, int type, int op, int root, handle *nccl_comm,
                       void *stream) {
  call_arguments given = {.kind = WEFT_REDUCE,
                          .input = input,
                          .output = output,
                          .count = count,
                          .type = type,
                          .op = op,
                          .root_or_peer = root};
  return enqueue(__func__, &given, nccl_comm, stream);
}

nccl_result ncclReduceScatter(const void *input, void *output, size_t count, int type, int op, handle *nccl_comm,
                              void *stream) {
  call_arguments given = {
      .kind = WEFT_REDUCESCATTER, .input = input, .output = output, .count = count, .type = type, .op = op};
  return enqueue(__func__, &given, nccl_comm, stream);
}

nccl_result ncclBroadcast(const void *input, void *output, size_t count, int type, int root, handle *nccl_comm,
                          void *stream) {
  call_arguments given = {
      .kind = WEFT_BROADCAST, .input = input, .output = output, .count = count, .type = type, .root_or_peer = root};
  return enqueue(__func__, &given, nccl_comm, stream);
}

nccl_result ncclBcast(void *buffer, size_t count, int type, int root, handle *nccl_comm, void *stream) {
  call_arguments given = {
      .kind = WEFT_BROADCAST, .input = buffer, .output = buffer, .count = count, .type = type, .root_or_peer = root};
  return enqueue(__func__, &given, nccl_comm, stream);
}

nccl_result ncclAllGather(const void *input, void *output, size_t count, int type, handle *nccl_comm, void *stream) {
  call_arguments given = {.kind = WEFT_ALLGATHER, .input = input, .output = output, .count = count, .type = type};
  return enqueue(__func__, &given, nccl_comm, stream);
}

nccl_result ncclAlltoAll(const void *input, void *output, size_t count, int type, handle *nccl_comm, void *stream) {
  call_arguments given = {.kind = WEFT_ALLTOALL, .input = input, .output = output, .count = count, .type = type};
  return enqueue(__func__, &given, nccl_comm, stream);
}

nccl_result ncclGather(const void *input, void *output, size_t count, int type, int root, handle *nccl_comm,
                       void *stream) {
  call_arguments given = {
      .kind = WEFT_GATHER, .input = input, .output = output, .count = count, .type = type, .root_or_peer = root};
  return enqueue(__func__, &given, nccl_comm, stream);
}

nccl_result ncclScatter(const void *input, void *output, size_t count, int type, int root, handle *nccl_comm,
                        void *stream) {
  call_arguments given = {
      .kind = WEFT_SCATTER, .input = input, .output = output, .count = count, .type = type, .root_or_peer = root};
  return enqueue(__func__, &given, nccl_comm, stream);
}

nccl_result ncclSend(const void *input, size_t count, int type, int peer, handle *nccl_comm, void *stream) {
  call_arguments given = {.kind = WEFT_SEND, .input = input, .count = count, .type = type, .root_or_peer = peer};
  return enqueue(__func__, &given, nccl_comm, stream);
}

nccl_result ncclRecv(void *output, size_t count, int type, int peer, handle *nccl_comm, void *stream) {
  call_arguments given = {.kind = WEFT_RECEIVE, .output = output, .count = count, .type = type, .root_or_peer = peer};
  return enqueue(__func__, &given, nccl_comm, stream);
}

nccl_result ncclAllReduceConfig(const void *input, void *output, size_t count, int type, int op, handle *nccl_comm,
                                void *stream, const nccl_call_config *config) {
  call_arguments given = {.kind = WEFT_ALLREDUCE,
                          .input = input,
                          .output = output,
                          .count = count,
                          .type = type,
                          .op = op,
                          .config = config};
  return enqueue(__func__, &given, nccl_comm, stream);
}

nccl_result ncclReduceConfig(const void *input, void *output, size_t count, int type, int op, int root,
                             handle *nccl_comm, void *stream, const nccl_call_config *config) {
  call_arguments given = {.kind = WEFT_REDUCE,
                          .input = input,
                          .output = output,
                          .count = count,
                          .type = type,
                          .op = op,
                          .root_or_peer = root,
                          .config = config};
  return enqueue(__func__, &given, nccl_comm, stream);
}

nccl_result ncclReduceScatterConfig(const void *input, void *output, size_t count, int type, int op, handle *nccl_comm,
                                    void *stream, const nccl_call_config *config) {
  call_arguments given = {.kind = WEFT_REDUCESCATTER,
                          .input = input,
                          .output = output,
                          .count = count,
                          .type = type,
                          .op = op,
                          .config = config};
  return enqueue(__func__, &given, nccl_comm, stream);
}

nccl_result ncclBroadcastConfig(const void *input, void *output, size_t count, int type, int root, handle *nccl_comm,
                                void *stream, const nccl_call_config *config) {
  call_arguments given = {.kind = WEFT_BROADCAST,
                          .input = input,
                          .output = output,
                          .count = count,
                          .type = type,
                          .root_or_peer = root,
                          .config = config};
  return enqueue(__func__, &given, nccl_comm, stream);
}

nccl_result ncclAllGatherConfig(const void *input, void *output, size_t count, int type, handle *nccl_comm,
                                void *stream, const nccl_call_config *config) {
  call_arguments given = {
      .kind = WEFT_ALLGATHER, .input = input, .output = output, .count = count, .type = type, .config = config};
  return enqueue(__func__, &given, nccl_comm, stream);
}

nccl_result ncclAlltoAllConfig(const void *input, void *output, size_t count, int type, handle *nccl_comm, void *stream,
                               const nccl_call_config *config) {
  call_arguments given = {
      .kind = WEFT_ALLTOALL, .input = input, .output = output, .count = count, .type = type, .config = config};
  return enqueue(__func__, &given, nccl_comm, stream);
}

nccl_result ncclGatherConfig(const void *input, void *output, size_t count, int type, int root, handle *nccl_comm,
                             void *stream, const nccl_call_config *config) {
  call_arguments given = {.kind = WEFT_GATHER,
                          .input = input,
                          .output = output,
                          .count = count,
                          .type = type,
                          .root_or_peer = root,
                          .config = config};
  return enqueue(__func__, &given, nccl_comm, stream);
}

nccl_result ncclScatterConfig(const void *input, void *output, size_t count, int type, int root, handle *nccl_comm,
                              void *stream, const nccl_call_config *config) {
  call_arguments given = {.kind = WEFT_SCATTER,
                          .input = input,
                          .output = output,
                          .count = count,
                          .type = type,
                          .root_or_peer = root,
                          .config = config};
  return enqueue(__func__, &given, nccl_comm, stream);
}
