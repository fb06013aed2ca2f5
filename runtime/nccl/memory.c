/* Allocating and registering. Clients register from their allocator's hooks and deregister before an abort, so neither
 * may wait for a peer: a thread, the registrar, has the peers map and unmap. Until it has, calls stage the memory. */
#include "runtime/nccl/layer.h"

typedef struct registration {
  struct registration *next;
  void *memory;
  size_t size;
  enum { WAITING, UNDER_WAY, UNWANTED, REGISTERED } state;
} registration;

typedef struct block {
  struct block *next;
  device *device;
  void *memory;
  size_t size;
  shared_memory description;
} block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static block *blocks;

static status allocate(void **memory, size_t size) {
  const backend *b;
  REQUIRE(memory);
  *memory = NULL;
  if (!size) return OK;
  TRY(backend_choose(WEFT_BACKEND_AUTO, &b));
  block *added = malloc(sizeof *added);
  int current = b->current_device();
  status result =
      added ? b->open(current < 0 ? 0 : current, 0, &added->device) : FAIL(ERROR_MEMORY, "out of memory for a buffer");
  if (result == OK && (result = b->allocate_shared(added->device, size, memory, &added->description)) != OK)
    b->close(added->device);
  if (result != OK) return free(added), result;
  pthread_mutex_lock(&lock);
  *added = (block){blocks, added->device, *memory, size, added->description};
  blocks = added;
  pthread_mutex_unlock(&lock);
  return OK;
}

static status release(void *memory) {
  pthread_mutex_lock(&lock);
  block **link = &blocks;
  while (*link && (*link)->memory != memory) link = &(*link)->next;
  block *found = *link;
  if (found) *link = found->next;
  pthread_mutex_unlock(&lock);
  if (!found) return FAIL(ERROR_ARGUMENT, "%p was not given by ncclMemAlloc, or has been freed", memory);
  const backend *b = found->device->backend;
  b->stop_sharing(&found->description);
  b->unmap_shared(found->device, memory, found->size);
  b->close(found->device);
  free(found);
  return OK;
}

nccl_result ncclMemAlloc(void **memory, size_t size) { return ANSWER(allocate(memory, size)); }
nccl_result ncclMemFree(void *memory) { return ANSWER(memory ? release(memory) : OK); }

/* The handle is locked before and after. Memory that cannot be registered still works. */
static void carry_out(handle *h, registration *r) {
  r->state = UNDER_WAY;
  pthread_mutex_unlock(&h->lock);
  registry_add(comm_registry(h->comm), r->memory, r->size);
  pthread_mutex_lock(&h->lock);
  if (r->state == UNDER_WAY) {
    r->state = REGISTERED;
    return;
  }
  registry_retire(comm_registry(h->comm), r->memory, false);
  h->wants_sweep = true;
  free(r);
}

static void *keep_register(void *argument) {
  handle *h = argument;
  pthread_mutex_lock(&h->lock);
  while (h->state == READY) {
    registration *r = h->registrations;
    while (r && r->state != WAITING) r = r->next;
    if (!r && !h->wants_sweep) break;
    if (!h->wants_sweep) {
      carry_out(h, r);
      continue;
    }
    h->wants_sweep = false;
    pthread_mutex_unlock(&h->lock);
    registry_sweep(comm_registry(h->comm));
    pthread_mutex_lock(&h->lock);
  }
  h->has_registrar = false;
  pthread_mutex_unlock(&h->lock);
  handle_leave(h);
  return NULL;
}

static void call_registrar(handle *h) {
  if (h->has_registrar || h->state != READY || start_detached(keep_register, h) != OK) return;
  h->has_registrar = true;
  h->users++;
}

/* Making a window is collective in NCCL, so there the caller expects to wait. */
static status add(handle *h, void *memory, size_t size, void **token, bool waits) {
  REQUIRE(token);
  *token = NULL;
  TRY(handle_enter(h, true));
  registration *r = memory && size ? malloc(sizeof *r) : NULL;
  if (r) {
    pthread_mutex_lock(&h->lock);
    *r = (registration){h->registrations, memory, size, WAITING};
    *token = h->registrations = r;
    waits ? carry_out(h, r) : call_registrar(h);
    pthread_mutex_unlock(&h->lock);
  }
  handle_leave(h);
  return OK;
}

static status take_away(handle *h, void *token) {
  TRY(handle_lock(h));
  registration **link = &h->registrations;
  while (*link && *link != token) link = &(*link)->next;
  registration *r = *link;
  bool known = r || !token || h->state >= DESTROYED;
  if (r) *link = r->next;
  if (r && r->state == REGISTERED)
    registry_retire(comm_registry(h->comm), r->memory, false), h->wants_sweep = true, call_registrar(h);
  if (r && r->state == UNDER_WAY)
    r->state = UNWANTED;
  else
    free(r);
  pthread_mutex_unlock(&h->lock);
  return known ? OK : FAIL(ERROR_UNAVAILABLE, "%p is not registered with this communicator", token);
}

void registrations_free(handle *h) {
  for (registration *r; (r = h->registrations); free(r)) h->registrations = r->next;
}

nccl_result ncclCommRegister(handle *h, void *memory, size_t size, void **token) {
  return ANSWER(add(h, memory, size, token, false));
}
nccl_result ncclCommDeregister(handle *h, void *token) { return ANSWER(take_away(h, token)); }

nccl_result ncclCommWindowRegister(handle *h, void *memory, size_t size, void **token, int flags) {
  (void)flags;
  return ANSWER(add(h, memory, size, token, true));
}

nccl_result ncclCommWindowDeregister(handle *h, void *token) { return ANSWER(take_away(h, token)); }
