/* Registering buffers and windows.
 *
 * Clients register from the hooks of their allocator, and deregister just before an abort, so neither may wait for a
 * peer. Both only leave work for the handle's registration thread, which has the peers map and unmap the memory. Until
 * a buffer is mapped, calls stage it through scratch memory. Only making a window is a call of all ranks, which waits
 * for them. */
#include <stdlib.h>

#include "runtime/base/api.h"
#include "runtime/comm/comm.h"
#include "runtime/memory/registry.h"
#include "runtime/nccl/layer.h"

typedef enum {
  REGISTRATION_QUEUED,
  REGISTRATION_MAPPING,   /* some thread is having the peers map it, without the handle's lock */
  REGISTRATION_CANCELLED, /* it was deregistered meanwhile and is out of the list; the mapping thread frees it */
  REGISTRATION_DONE,
  REGISTRATION_WINDOW /* it is none of the above, and has a `window` once the ranks have made that */
} registration_state;

/* Its address is the token that the user gets. The handle's lock guards it. */
struct registration {
  registration *next;
  void *memory;
  size_t size;
  registration_state state;
  weft_window *window;
};

/* Keeps later calls from using the memory in place. The peers unmap it at the next sweep. The caller holds the lock. */
static void retire_memory(handle *nccl_comm, const registration *entry) {
  registry_retire(comm_registry(nccl_comm->comm), entry->memory, false);
  nccl_comm->needs_sweep = true;
}

/* Has the peers map the memory. The caller holds the lock, which is released meanwhile. */
static void map_on_peers(handle *nccl_comm, registration *entry) {
  entry->state = REGISTRATION_MAPPING;

  /* A failure is ignored, since memory that is not registered still works. */
  pthread_mutex_unlock(&nccl_comm->lock);
  registry_add(comm_registry(nccl_comm->comm), entry->memory, entry->size);
  pthread_mutex_lock(&nccl_comm->lock);

  if (entry->state == REGISTRATION_CANCELLED) {
    retire_memory(nccl_comm, entry);
    free(entry);
  } else {
    entry->state = REGISTRATION_DONE;
  }
}

/* Has the peers unmap all memory that has been retired. The caller holds the lock, which is released meanwhile. */
static void unmap_on_peers(handle *nccl_comm) {
  nccl_comm->needs_sweep = false;

  pthread_mutex_unlock(&nccl_comm->lock);
  registry_sweep(comm_registry(nccl_comm->comm));
  pthread_mutex_lock(&nccl_comm->lock);
}

static registration *first_queued(const handle *nccl_comm) {
  registration *entry = nccl_comm->registrations;
  while (entry && entry->state != REGISTRATION_QUEUED) entry = entry->next;
  return entry;
}

/* The thread is a user of the handle. It ends when it has no work left, or when the handle stops being ready. */
static void *run_registration_thread(void *argument) {
  handle *nccl_comm = argument;

  pthread_mutex_lock(&nccl_comm->lock);
  while (nccl_comm->state == HANDLE_READY) {
    registration *queued = first_queued(nccl_comm);
    if (nccl_comm->needs_sweep)
      unmap_on_peers(nccl_comm);
    else if (queued)
      map_on_peers(nccl_comm, queued);
    else
      break;
  }
  nccl_comm->has_registration_thread = false;
  pthread_mutex_unlock(&nccl_comm->lock);

  handle_leave(nccl_comm);
  return NULL;
}

/* If no thread can be started, the work waits for the next attempt. The caller holds the lock. */
static void ensure_registration_thread(handle *nccl_comm) {
  if (nccl_comm->has_registration_thread || nccl_comm->state != HANDLE_READY) return;
  if (start_detached(run_registration_thread, nccl_comm) != OK) return;

  nccl_comm->has_registration_thread = true;
  nccl_comm->users++;
}

/* Returns NULL if there is no memory for it. The caller holds the lock. */
static registration *add_entry(handle *nccl_comm, void *memory, size_t size, registration_state state) {
  registration *entry = malloc(sizeof *entry);
  if (!entry) return NULL;

  *entry = (registration){.next = nccl_comm->registrations, .memory = memory, .size = size, .state = state};
  nccl_comm->registrations = entry;
  return entry;
}

/* An empty buffer gets a NULL token, and so does one for whose entry there is no memory. Neither is an error. */
static status register_memory(handle *nccl_comm, void *memory, size_t size, void **token) {
  REQUIRE(token);
  *token = NULL;
  TRY(handle_enter_even_if_revoked(nccl_comm));

  pthread_mutex_lock(&nccl_comm->lock);
  if (memory && size) *token = add_entry(nccl_comm, memory, size, REGISTRATION_QUEUED);
  if (*token) ensure_registration_thread(nccl_comm);
  pthread_mutex_unlock(&nccl_comm->lock);

  handle_leave(nccl_comm);
  return OK;
}

/* Takes the entry of a token out of the list. Returns NULL if there is none. The caller holds the lock. */
static registration *unlink_registration(handle *nccl_comm, const void *token) {
  registration **link = &nccl_comm->registrations;
  while (*link && *link != token) link = &(*link)->next;

  registration *found = *link;
  if (found) *link = found->next;
  return found;
}

/* Undoes as much as has been done for an entry that is out of the list. The caller holds the lock. */
static void discard_registration(handle *nccl_comm, registration *entry) {
  if (entry->state == REGISTRATION_MAPPING) {
    entry->state = REGISTRATION_CANCELLED;
    return;
  }

  if (entry->window) {
    comm_retire_window(entry->window);
    nccl_comm->needs_sweep = true;
    ensure_registration_thread(nccl_comm);
  } else if (entry->state == REGISTRATION_DONE) {
    retire_memory(nccl_comm, entry);
    ensure_registration_thread(nccl_comm);
  }
  free(entry);
}

static status deregister_memory(handle *nccl_comm, void *token) {
  TRY(handle_lock(nccl_comm));
  registration *entry = unlink_registration(nccl_comm, token);
  /* The registrations of a communicator that has ended went with it, and deregistering one afterwards is no error. */
  bool is_valid = entry || !token || handle_has_ended(nccl_comm);
  if (entry) discard_registration(nccl_comm, entry);
  pthread_mutex_unlock(&nccl_comm->lock);

  return is_valid ? OK : FAIL(ERROR_UNAVAILABLE, "%p is not registered with this communicator", token);
}

void registrations_free(handle *nccl_comm) {
  while (nccl_comm->registrations) {
    registration *entry = nccl_comm->registrations;
    nccl_comm->registrations = entry->next;
    free(entry);
  }
}

nccl_result ncclCommRegister(handle *nccl_comm, void *memory, size_t size, void **token) {
  return REPORT_RESULT(register_memory(nccl_comm, memory, size, token));
}

nccl_result ncclCommDeregister(handle *nccl_comm, void *token) {
  return REPORT_RESULT(deregister_memory(nccl_comm, token));
}

/* ---- Windows. */

/* Returns NULL if the token is not that of a window. The caller holds the lock. */
static registration *find_window_entry(const handle *nccl_comm, const void *token) {
  registration *entry = nccl_comm->registrations;
  while (entry && entry != token) entry = entry->next;
  return entry && entry->state == REGISTRATION_WINDOW ? entry : NULL;
}

/* Gives a copy of the entry, since another thread may deregister it. */
static status read_window_entry(handle *nccl_comm, const void *token, registration *copy) {
  pthread_mutex_lock(&nccl_comm->lock);
  const registration *entry = find_window_entry(nccl_comm, token);
  *copy = entry ? *entry : (registration){0};
  pthread_mutex_unlock(&nccl_comm->lock);
  return entry ? OK : FAIL(ERROR_ARGUMENT, "%p is no window of this communicator", token);
}

/* A window that has been deregistered before the end of its group is made empty, since the other ranks wait. */
static status make_window(handle *nccl_comm, void *token) {
  registration wanted;
  (void)read_window_entry(nccl_comm, token, &wanted);
  weft_window *window;
  TRY((status)weft_window_create(nccl_comm->comm, wanted.memory, wanted.size, &window));

  pthread_mutex_lock(&nccl_comm->lock);
  registration *entry = find_window_entry(nccl_comm, token);
  if (entry) entry->window = window;
  pthread_mutex_unlock(&nccl_comm->lock);

  if (!entry) weft_window_destroy(window);
  return OK;
}

static status register_window(handle *nccl_comm, void *memory, size_t size, void **token) {
  REQUIRE(token);
  *token = NULL;
  TRY(handle_enter(nccl_comm));
  pthread_mutex_lock(&nccl_comm->lock);
  registration *entry = add_entry(nccl_comm, memory, memory ? size : 0, REGISTRATION_WINDOW);
  pthread_mutex_unlock(&nccl_comm->lock);
  handle_leave(nccl_comm);
  if (!entry) return FAIL(ERROR_MEMORY, "out of memory for a window");

  status result = setup_submit_change(nccl_comm, make_window, entry);
  if (result == OK)
    *token = entry;
  else
    deregister_memory(nccl_comm, entry);
  return result;
}

status registrations_find_window(handle *nccl_comm, const void *token, const weft_window **window) {
  registration found;
  TRY(read_window_entry(nccl_comm, token, &found));
  *window = found.window;
  return *window ? OK : FAIL(ERROR_UNAVAILABLE, "the window has not been made, since its group has not ended well");
}

static status find_window_memory(handle *nccl_comm, const void *token, void **memory) {
  REQUIRE(memory);
  registration found;
  TRY(handle_enter_even_if_revoked(nccl_comm));
  status result = read_window_entry(nccl_comm, token, &found);
  handle_leave(nccl_comm);

  *memory = found.memory;
  return result;
}

nccl_result ncclWinGetUserPtr(handle *nccl_comm, void *token, void **memory) {
  return REPORT_RESULT(find_window_memory(nccl_comm, token, memory));
}

nccl_result ncclCommWindowRegister(handle *nccl_comm, void *memory, size_t size, void **token, int flags) {
  (void)flags;
  return REPORT_RESULT(group_record_result(register_window(nccl_comm, memory, size, token)));
}

nccl_result ncclCommWindowDeregister(handle *nccl_comm, void *token) {
  return REPORT_RESULT(deregister_memory(nccl_comm, token));
}
