/* Stands in for a NIC with GPUDirect, between ranks of one process: it takes only GPU memory, and writes into it from
 * outside the running kernels. */
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <weft_transport.h>

enum { POINTER_CONTEXT = 1, STREAM_NON_BLOCKING = 1, NOT_READY = 600 };

typedef struct {
  int (*attribute)(void *value, int which, char *address);
  int (*set_context)(void *context);
  int (*create_stream)(void **stream, unsigned flags);
  int (*destroy_stream)(void *stream);
  int (*query)(void *stream);
  int (*copy)(char *to, const char *from, size_t size, void *stream);
  int (*store)(void *stream, char *to, uint64_t value, unsigned flags);
  void *context, *stream;
  char *arena, *peer;
  uint64_t posted, completed;
} end;

static int open_near(const weft_transport_memory *memory, void **rank, char *reason) {
  (void)reason;
  void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
  end *e = *rank = cuda && memory->on_gpu ? calloc(1, sizeof *e) : NULL;
  if (!e) return ENODEV;
  *(void **)&e->attribute = dlsym(cuda, "cuPointerGetAttribute");
  *(void **)&e->set_context = dlsym(cuda, "cuCtxSetCurrent");
  *(void **)&e->create_stream = dlsym(cuda, "cuStreamCreate");
  *(void **)&e->destroy_stream = dlsym(cuda, "cuStreamDestroy_v2");
  *(void **)&e->query = dlsym(cuda, "cuStreamQuery");
  *(void **)&e->copy = dlsym(cuda, "cuMemcpyAsync");
  *(void **)&e->store = dlsym(cuda, "cuStreamWriteValue64_v2");
  e->arena = memory->arena;
  if (!e->attribute(&e->context, POINTER_CONTEXT, e->arena) && !e->set_context(e->context) &&
      !e->create_stream(&e->stream, STREAM_NON_BLOCKING))
    return 0;
  free(e);
  return EIO;
}

static void close_rank(void *rank) {
  ((end *)rank)->destroy_stream(((end *)rank)->stream);
  free(rank);
}

static int offer(void *rank, int socket, void **link, void *address) {
  (void)socket;
  end *e = *link = malloc(sizeof *e);
  if (!e) return ENOMEM;
  *e = *(end *)rank;
  memcpy(address, &e->arena, sizeof e->arena);
  return e->set_context(e->context) ? EIO : 0;
}

static int take_address(void *link, const void *address) {
  memcpy(&((end *)link)->peer, address, sizeof(char *));
  return 0;
}

static int write_bytes(void *link, uint64_t from, uint64_t to, uint64_t size) {
  end *e = link;
  e->posted++;
  return e->copy(e->peer + to, e->arena + from, size, e->stream) ? EIO : 0;
}

static int store_word(void *link, uint64_t to, uint64_t value) {
  end *e = link;
  e->posted++;
  return e->store(e->stream, e->peer + to, value, 0) ? EIO : 0;
}

static int progress(void *link, uint64_t *completed) {
  end *e = link;
  int state = e->query(e->stream);
  *completed = e->completed = state ? e->completed : e->posted;
  return state && state != NOT_READY ? EIO : 0;
}

const weft_transport weft_transport_plugin = {.size = sizeof(weft_transport),
                                              .name = "gpu-direct",
                                              .close = close_rank,
                                              .offer = offer,
                                              .accept = take_address,
                                              .disconnect = free,
                                              .write = write_bytes,
                                              .store = store_word,
                                              .progress = progress,
                                              .open_near = open_near};
