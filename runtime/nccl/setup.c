/* Carries out set-ups. Each waits for its other ranks, which may be later in the same group, so the set-ups of a group
 * run side by side in threads. One that does not block runs in a detached thread, while the user polls. */
#include <stdio.h>
#include <stdlib.h>

#include "runtime/comm/comm.h"
#include "runtime/device/backends/choose.h"
#include "runtime/nccl/layer.h"
#include "support/thread.h"

static bool child_has_ended(const setup *task) {
  if (!task->child) return false;
  pthread_mutex_lock(&task->child->lock);
  bool has_ended = handle_has_ended(task->child);
  pthread_mutex_unlock(&task->child->lock);
  return has_ended;
}

static bool parent_was_aborted(const setup *task) {
  if (!task->parent) return false;
  pthread_mutex_lock(&task->parent->lock);
  bool was_aborted = task->parent->was_aborted;
  pthread_mutex_unlock(&task->parent->lock);
  return was_aborted;
}

static status check_still_wanted(void *task) {
  if (!child_has_ended(task) && !parent_was_aborted(task)) return OK;
  return FAIL(ERROR_ABORTED, "the communicator was aborted during set-up");
}

static cancellation until_aborted(setup *task) { return (cancellation){.check = check_still_wanted, .context = task}; }

static status init_comm(setup *task, weft_comm_options options, weft_comm **comm) {
  options.devices = task->init.devices;
  return comm_create(&task->init.id, task->init.rank, task->init.ranks, &options, until_aborted(task), comm);
}

/* The communicator over which the parent's ranks meet. */
static status find_source(setup *task, weft_comm **source) {
  handle *parent = task->parent;

  /* The ranks of a revoked communicator can no longer talk over it, so they first form a successor by a shrink that
   * excludes nobody. It lives as long as the parent, since freeing it here could wait for the calls of a rank that has
   * already gone on. */
  if (task->parent_was_revoked && !parent->successor)
    TRY(comm_shrink(parent->comm, NULL, 0, NULL, until_aborted(task), &parent->successor));

  *source = task->parent_was_revoked ? parent->successor : parent->comm;
  return OK;
}

static status split_comm(setup *task, weft_comm_options options, weft_comm **comm) {
  weft_comm *source;
  TRY(find_source(task, &source));

  split_choice own = {
      .color = task->split.color, .key = task->split.key, .has_color = task->split.color != SPLIT_NO_COLOR};
  return comm_split(source, own, &options, until_aborted(task), comm);
}

static status shrink_comm(setup *task, weft_comm_options options, weft_comm **comm) {
  if (task->shrink.aborts_parent) TRY(handle_interrupt(task->parent));
  return comm_shrink(task->parent->comm, task->shrink.excluded, task->shrink.excluded_count, &options,
                     until_aborted(task), comm);
}

/* The rank that has made the id need not pass it again. */
static status grow_comm(setup *task, weft_comm_options options, weft_comm **comm) {
  weft_comm *source;
  TRY(find_source(task, &source));

  handle *parent = task->parent;
  pthread_mutex_lock(&parent->lock);
  weft_unique_id id = parent->growth_id.bytes[0] ? parent->growth_id : task->grow.id;
  parent->growth_id = (weft_unique_id){{0}};
  pthread_mutex_unlock(&parent->lock);

  return comm_grow(source, &id, task->grow.ranks, &options, until_aborted(task), comm);
}

/* All ranks must split, shrink and grow a parent in the same order, however their threads are scheduled. So the user's
 * thread draws the ticket, and the thread that does the work waits for it. */
static void draw_ticket(setup *task) {
  handle *parent = task->parent;
  pthread_mutex_lock(&parent->lock);
  task->ticket = parent->next_ticket;
  parent->next_ticket++;
  pthread_mutex_unlock(&parent->lock);
}

static void await_ticket(const setup *task) {
  handle *parent = task->parent;
  pthread_mutex_lock(&parent->lock);
  while (parent->serving_ticket != task->ticket) pthread_cond_wait(&parent->changed, &parent->lock);
  pthread_mutex_unlock(&parent->lock);
}

static status change_comm(const setup *task) {
  handle *changed = task->parent;
  pthread_mutex_lock(&changed->launch_lock);
  status result = task->change.run(changed, task->change.argument);
  pthread_mutex_unlock(&changed->launch_lock);
  return result;
}

static status make_comm(setup *task, weft_comm **comm) {
  weft_comm_options options = {.size = sizeof options,
                               .blocks = task->config.blocks,
                               .name = task->config.name,
                               .multiprocessors = task->multiprocessors,
                               .suspendable = environment_wants_virtual_memory()};
  if (!task->parent) return init_comm(task, options, comm);

  await_ticket(task);
  if (task->kind == SETUP_CHANGE) return change_comm(task);
  if (task->kind == SETUP_GROW) return grow_comm(task, options, comm);
  return task->kind == SETUP_SPLIT ? split_comm(task, options, comm) : shrink_comm(task, options, comm);
}

static void *run_setup(void *argument) {
  setup *task = argument;

  weft_comm *comm = NULL;
  task->result = make_comm(task, &comm);
  snprintf(task->message, sizeof task->message, "%s", error_message());

  /* A caller that blocks gets the failure as its result. One that does not finds it by polling the child or the parent,
   * and its variable for the handle may be gone by now. */
  bool is_polled_for = !task->is_blocking && !child_has_ended(task);
  if (task->child) {
    handle_finish_setup(task->child, comm, task->result);
    handle_leave(task->child);
  }
  if (task->parent) handle_finish_split(task->parent, is_polled_for ? task->result : OK);
  if (task->is_blocking && task->result != OK && task->destination) *task->destination = NULL;
  return NULL;
}

static void *run_and_free_setup(void *argument) {
  run_setup(argument);
  free(argument);
  return NULL;
}

/* An abort of the handle then waits for the set-up to end, as it does for any other user. */
static void enter_child(const setup *task) {
  pthread_mutex_lock(&task->child->lock);
  task->child->users++;
  pthread_mutex_unlock(&task->child->lock);
}

/* Starts every set-up of a list, and returns a list of those that block. One that gets no thread is done here. */
static setup *start_setups(setup *list, bool *in_progress) {
  setup *blocking = NULL;
  while (list) {
    setup *task = list;
    list = task->next;

    if (task->child) enter_child(task);
    if (task->parent) draw_ticket(task);
    task->is_blocking = task->parent ? task->parent->config.blocking : task->config.blocking;
    if (task->kind == SETUP_CHANGE) task->is_blocking = true;

    if (!task->is_blocking) {
      *in_progress = true;
      if (start_detached(run_and_free_setup, task) != OK) run_and_free_setup(task);
      continue;
    }

    /* The last one holds up no other, so it needs no thread. */
    task->next = blocking;
    blocking = task;
    if (list) thread_start(&task->thread, &task->has_thread, run_setup, task);
    if (!task->has_thread) run_setup(task);
  }
  return blocking;
}

/* Waits for the set-ups that block, and frees them. */
static status join_setups(setup *list) {
  status result = OK;
  while (list) {
    setup *task = list;
    list = task->next;
    if (task->has_thread) pthread_join(task->thread, NULL);

    /* An abort is usually the effect of another rank's failure, so any other failure is the better one to report. */
    bool may_replace = result == OK || result == ERROR_ABORTED;
    if (task->result != OK && may_replace) result = FAIL(task->result, "%s", task->message);
    free(task);
  }
  return result;
}

status setups_run(setup *list, bool *in_progress) {
  setup *blocking = start_setups(list, in_progress);
  return join_setups(blocking);
}

void setups_cancel(setup *list) {
  while (list) {
    setup *task = list;
    list = task->next;

    if (task->child) handle_finish_setup(task->child, NULL, OK);
    if (task->parent) handle_leave(task->parent);
    if (task->destination) *task->destination = NULL;
    free(task);
  }
}

/* Makes a set-up a user of its parent. */
static status enter_parent(setup *task) {
  handle *parent = task->parent;
  TRY(handle_enter_even_if_revoked(parent));

  pthread_mutex_lock(&parent->lock);
  task->parent_was_revoked = parent->state == HANDLE_REVOKED;
  pthread_mutex_unlock(&parent->lock);
  return OK;
}

/* Settles the configuration, and makes the handle of a rank that will have a communicator. */
static status create_child(setup *task, const nccl_config *config) {
  bool inherits_config = task->parent && !config;
  task->config = inherits_config ? task->parent->config : (handle_config){.blocking = true};
  TRY(config_read(config, &task->config));

  bool is_left_out = task->kind == SETUP_SPLIT && task->split.color == SPLIT_NO_COLOR;
  return is_left_out ? OK : handle_create(task->config, &task->child);
}

status setup_submit(const setup *request, const nccl_config *config, bool *in_progress) {
  if (!request->destination) return FAIL(ERROR_ARGUMENT, "the place for the communicator is NULL");
  *request->destination = NULL;

  setup *task = malloc(sizeof *task);
  if (!task) return FAIL(ERROR_MEMORY, "out of memory for a communicator");
  *task = *request;
  task->multiprocessors = backend_current_multiprocessors(WEFT_BACKEND_AUTO);

  status result = task->kind == SETUP_INIT ? OK : enter_parent(task);
  if (result != OK) {
    free(task);
    return result;
  }

  result = create_child(task, config);
  if (result != OK) {
    setups_cancel(task);
    return result;
  }

  *task->destination = task->child;
  return group_add_setup(task, in_progress);
}

status setup_submit_change(handle *nccl_comm, change_function *run, void *argument) {
  setup *task = malloc(sizeof *task);
  if (!task) return FAIL(ERROR_MEMORY, "out of memory for a change to a communicator");
  *task = (setup){.kind = SETUP_CHANGE, .parent = nccl_comm, .change = {.run = run, .argument = argument}};

  status entered = handle_enter(nccl_comm);
  if (entered != OK) {
    free(task);
    return entered;
  }
  bool in_progress;
  return group_add_setup(task, &in_progress);
}
