/* Making communicators. Each waits for its other ranks, so those of one group are made side by side, in threads. */
#include <string.h>

#include "runtime/nccl/layer.h"

struct setup {
  setup *next;
  status (*make)(const setup *s, const weft_comm_options *options, weft_comm **comm);
  handle_config config;
  handle *handle, **destination; /* the handle is NULL on a rank that a split leaves out */
  handle *parent;
  uint32_t turn;
  weft_unique_id id;
  int rank, ranks, color, key;
  bool interrupts, was_revoked, is_awaited, has_thread;
  pthread_t thread;
  status result;
  char message[ERROR_MESSAGE_BYTES];
  int numbers[MAX_RANKS]; /* devices by rank, or excluded ranks */
};

static status join(const setup *s, const weft_comm_options *options, weft_comm **comm) {
  weft_comm_options placed = *options;
  placed.devices = s->numbers;
  return (status)weft_comm_create(&s->id, s->rank, s->ranks, &placed, comm);
}

/* The ranks of a revoked communicator can no longer talk over it, so they first meet anew. What they meet in is kept,
 * since freeing it could wait for the calls of a rank that has already gone on. */
static status split(const setup *s, const weft_comm_options *options, weft_comm **comm) {
  handle *parent = s->parent;
  if (s->was_revoked && !parent->successor)
    TRY((status)weft_comm_shrink(parent->comm, NULL, 0, NULL, &parent->successor));
  return (status)weft_comm_split(s->was_revoked ? parent->successor : parent->comm, s->color, s->key, options, comm);
}

static status shrink(const setup *s, const weft_comm_options *options, weft_comm **comm) {
  if (s->interrupts) TRY(handle_interrupt(s->parent));
  return (status)weft_comm_shrink(s->parent->comm, s->numbers, s->ranks, options, comm);
}

static void await_turn(const setup *s) {
  pthread_mutex_lock(&s->parent->lock);
  while (s->parent->turn != s->turn) pthread_cond_wait(&s->parent->changed, &s->parent->lock);
  pthread_mutex_unlock(&s->parent->lock);
}

static void finish(setup *s, weft_comm *comm) {
  snprintf(s->message, sizeof s->message, "%s", error_message());
  if (s->handle) handle_start(s->handle, comm, s->result);
  if (s->parent) handle_end_turn(s->parent, s->is_awaited ? OK : s->result);
  if (s->is_awaited && s->result != OK) *s->destination = NULL;
}

static void *carry_out(void *argument) {
  setup *s = argument;
  weft_comm_options options = {.size = sizeof options, .blocks = s->config.blocks, .name = s->config.name};
  weft_comm *comm = NULL;
  if (s->parent) await_turn(s);
  s->result = s->make(s, &options, &comm);
  finish(s, comm);
  return NULL;
}

static void *carry_out_and_free(void *argument) {
  carry_out(argument);
  free(argument);
  return NULL;
}

static void take_turn(setup *s) {
  if (!s->parent) return;
  pthread_mutex_lock(&s->parent->lock);
  s->turn = s->parent->turns_given++;
  pthread_mutex_unlock(&s->parent->lock);
}

/* One that gets no thread is done here. */
status setups_run(setup *list, bool *pending) {
  setup *awaited = NULL;
  status result = OK;
  for (setup *s = list, *next; s; s = next) {
    next = s->next;
    take_turn(s);
    s->is_awaited = s->parent ? s->parent->config.blocking : s->config.blocking;
    *pending |= !s->is_awaited;
    if (!s->is_awaited) {
      if (start_detached(carry_out_and_free, s) != OK) carry_out_and_free(s);
      continue;
    }
    s->next = awaited;
    awaited = s;
    s->has_thread = next && pthread_create(&s->thread, NULL, carry_out, s) == 0;
    if (!s->has_thread) carry_out(s);
  }
  for (setup *s = awaited, *next; s; s = next) {
    next = s->next;
    if (s->has_thread) pthread_join(s->thread, NULL);
    if (s->result != OK && (result == OK || result == ERROR_ABORTED)) result = FAIL(s->result, "%s", s->message);
    free(s);
  }
  return result;
}

void setups_cancel(setup *list) {
  for (setup *s = list, *next; s; s = next) {
    next = s->next;
    if (s->handle) handle_start(s->handle, NULL, OK);
    if (s->parent) handle_leave(s->parent);
    *s->destination = NULL;
    free(s);
  }
}

void setups_append(setup **list, setup *added) {
  while (*list) list = &(*list)->next;
  *list = added;
}

static status submit(const setup *wanted, const nccl_config *config, bool *pending) {
  if (!wanted->destination) return FAIL(ERROR_ARGUMENT, "the place for the communicator is NULL");
  *wanted->destination = NULL;
  setup *s = malloc(sizeof *s);
  if (!s) return FAIL(ERROR_MEMORY, "out of memory for a communicator");
  *s = *wanted;
  status result = s->make == join ? OK : handle_enter(s->parent, true);
  if (result != OK) return free(s), result;
  s->config = s->parent && !config ? s->parent->config : (handle_config){.blocking = true};
  if (s->parent)
    pthread_mutex_lock(&s->parent->lock), s->was_revoked = s->parent->state == REVOKED,
                                          pthread_mutex_unlock(&s->parent->lock);
  result = config_read(config, &s->config);
  if (result == OK && s->color >= 0) result = handle_create(s->config, &s->handle);
  if (result != OK) return setups_cancel(s), result;
  *s->destination = s->handle;
  return group_add_setup(s, pending);
}

static nccl_result answer_setup(const char *function, status checked, const setup *wanted, const nccl_config *config) {
  bool pending = false;
  status result = group_note(checked == OK ? submit(wanted, config, &pending) : checked);
  return result == OK && pending ? RESULT_IN_PROGRESS : answer(function, result);
}

/* As in the CUDA runtime, a thread that has chosen no GPU has the first. */
static status place_rank(setup *s) {
  const backend *b;
  if (s->ranks < 1 || s->rank < 0 || s->rank >= s->ranks)
    return FAIL(ERROR_ARGUMENT, "rank %d is not among %d ranks", s->rank, s->ranks);
  if (s->ranks > MAX_RANKS) return FAIL(ERROR_LIMIT, "%d ranks pass the limit of %d", s->ranks, MAX_RANKS);
  TRY(backend_choose(WEFT_BACKEND_AUTO, &b));
  int current = b->current_device();
  s->numbers[s->rank] = current < 0 ? 0 : current;
  return OK;
}

static nccl_result init_rank(const char *function, handle **made, int ranks, const nccl_id *id, int rank,
                             const nccl_config *config) {
  setup wanted = {.make = join, .destination = made, .rank = rank, .ranks = ranks};
  if (id) memcpy(&wanted.id, id, sizeof *id);
  return answer_setup(function, id ? place_rank(&wanted) : FAIL(ERROR_ARGUMENT, "there is no unique id"), &wanted,
                      config);
}

nccl_result ncclCommInitRank(handle **made, int ranks, nccl_id id, int rank) {
  return init_rank(__func__, made, ranks, &id, rank, NULL);
}

nccl_result ncclCommInitRankConfig(handle **made, int ranks, nccl_id id, int rank, const nccl_config *config) {
  return init_rank(__func__, made, ranks, &id, rank, config);
}

/* One meeting point serves any number of ranks. */
nccl_result ncclCommInitRankScalable(handle **made, int ranks, int rank, int id_count, const nccl_id *ids,
                                     const nccl_config *config) {
  return init_rank(__func__, made, ranks, id_count > 0 ? ids : NULL, rank, config);
}

nccl_result ncclCommSplit(handle *parent, int color, int key, handle **made, const nccl_config *config) {
  setup wanted = {.make = split, .destination = made, .parent = parent, .color = color, .key = key};
  return answer_setup(__func__, color >= -1 ? OK : FAIL(ERROR_ARGUMENT, "the color is %d", color), &wanted, config);
}

nccl_result ncclCommShrink(handle *parent, const int *excluded, int count, handle **made, const nccl_config *config,
                           int flags) {
  setup wanted = {
      .make = shrink, .destination = made, .parent = parent, .ranks = count, .interrupts = flags & SHRINK_ABORTS};
  bool fits = count >= 0 && count <= MAX_RANKS && (excluded || !count);
  if (fits && count) memcpy(wanted.numbers, excluded, (size_t)count * sizeof *excluded);
  return answer_setup(__func__, fits ? OK : FAIL(ERROR_ARGUMENT, "the list of %d excluded ranks cannot be", count),
                      &wanted, config);
}

static status init_all(handle **made, int ranks, const int *devices) {
  weft_comm *comms[MAX_RANKS];
  handle_config config = {0};
  REQUIRE(made);
  TRY(config_read(NULL, &config));
  config.blocking = true;
  TRY((status)weft_comm_create_local(ranks, &(weft_comm_options){.size = sizeof(weft_comm_options), .devices = devices},
                                     comms));
  status result = OK;
  for (int rank = 0; rank < ranks; rank++) {
    made[rank] = NULL;
    if (result == OK) result = handle_create(config, &made[rank]);
    result == OK ? handle_start(made[rank], comms[rank], OK) : weft_comm_destroy(comms[rank]);
  }
  for (int rank = 0; result != OK && rank < ranks; rank++) ncclCommDestroy(made[rank]), made[rank] = NULL;
  return result;
}

nccl_result ncclCommInitAll(handle **made, int ranks, const int *devices) {
  return ANSWER(init_all(made, ranks, devices));
}

nccl_result ncclGetUniqueId(nccl_id *id) {
  environment_adopt();
  return ANSWER((status)weft_get_unique_id((weft_unique_id *)id));
}
