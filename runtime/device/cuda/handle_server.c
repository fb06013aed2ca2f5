#include "runtime/device/cuda/handle_server.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/random.h>

#include "support/clock.h"
#include "support/thread.h"

/* A question is repeated, since a mailbox may be full, and since only sending shows that its process has died. */
enum { REPEAT_NS = 200000000, MAX_QUESTIONS = 100 };

/* A question has an address. An answer has the size of the allocation there and its descriptor, or else neither. */
typedef struct {
  secret secret;
  uint64_t number;
} message;

typedef struct handle_server {
  cuda_device *gpu;
  handle_ticket ticket;
  int mailbox;
  int stop; /* an eventfd that ends the thread */
  pthread_t thread;
  bool running;
} handle_server;

/* It guards each device's `handle_server`. */
static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;

/* Those of all GPUs. A ticket names one by its address on the host, which no GPU memory has. The lock guards the list,
 * and keeps an offer from being withdrawn while it is exported. */
static handle_offer *offers;
static pthread_mutex_t offers_lock = PTHREAD_MUTEX_INITIALIZER;

/* Its time does not tell how much of a guess was right. */
static bool is_same_secret(secret a, secret b) { return !((a.words[0] ^ b.words[0]) | (a.words[1] ^ b.words[1])); }

static status export_at(CUdeviceptr address, int *descriptor, size_t *size) {
  CUdeviceptr start;
  TRY(CUDA(cuMemGetAddressRange, &start, size, address));
  if (start != address) return FAIL(ERROR_ARGUMENT, "no allocation begins there");

  CUmemGenericAllocationHandle handle;
  TRY(CUDA(cuMemRetainAllocationHandle, &handle, pointer_of(address)));
  status result = CUDA(cuMemExportToShareableHandle, descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  driver.cuMemRelease(handle);
  return result;
}

static status export_offer(const handle_offer *offer, int *descriptor, size_t *size) {
  *size = offer->size;
  return CUDA(cuMemExportToShareableHandle, descriptor, offer->handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
}

static status export_named(CUdeviceptr address, int *descriptor, size_t *size) {
  pthread_mutex_lock(&offers_lock);
  const handle_offer *offer = offers;
  while (offer && (uintptr_t)offer != address) offer = offer->next;
  status result = offer ? export_offer(offer, descriptor, size) : OK;
  pthread_mutex_unlock(&offers_lock);

  return offer ? result : export_at(address, descriptor, size);
}

static void answer_question(const handle_server *server, mailbox_address asker, CUdeviceptr address) {
  int descriptor = -1;
  size_t size = 0;
  bool is_exported = IN_RELAXED_CAPTURE(&server->gpu->base, export_named(address, &descriptor, &size)) == OK;

  message answer = {.secret = server->ticket.answer, .number = is_exported ? size : 0};
  mailbox_letter letter = {
      .peer = asker, .body = &answer, .size = sizeof answer, .descriptor = is_exported ? descriptor : -1};
  bool is_sent;
  mailbox_send(server->mailbox, &letter, &is_sent);
  socket_close(&letter.descriptor);
}

static void *run_server(void *argument) {
  const handle_server *server = argument;
  for (;;) {
    struct pollfd events[] = {poll_for_input(server->stop), poll_for_input(server->mailbox)};
    if (poll_until(events, COUNT_OF(events), UINT64_MAX) != OK || events[0].revents) return NULL;

    message question;
    mailbox_letter letter = {.body = &question, .size = sizeof question};
    if (!mailbox_receive(server->mailbox, &letter)) continue;

    socket_close(&letter.descriptor);
    if (is_same_secret(question.secret, server->ticket.question)) answer_question(server, letter.peer, question.number);
  }
}

static status start_server(handle_server *server) {
  handle_ticket *ticket = &server->ticket;
  server->stop = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (server->stop < 0 || getentropy(&ticket->question, sizeof(secret)) != 0 ||
      getentropy(&ticket->answer, sizeof(secret)) != 0)
    return FAIL(ERROR_SYSTEM, "cannot share virtual memory: %s", describe_socket_error(errno).text);

  TRY(mailbox_open(&server->mailbox, &ticket->server));
  return thread_start(&server->thread, &server->running, run_server, server);
}

void handle_server_stop(cuda_device *gpu) {
  handle_server *server = gpu->handle_server;
  if (!server) return;

  if (server->running) {
    eventfd_write(server->stop, 1);
    pthread_join(server->thread, NULL);
  }
  socket_close(&server->mailbox);
  socket_close(&server->stop);
  free(server);
  gpu->handle_server = NULL;
}

/* The caller holds the lock. */
static status ensure_server(cuda_device *gpu) {
  if (gpu->handle_server) return OK;

  gpu->handle_server = malloc(sizeof *gpu->handle_server);
  if (!gpu->handle_server) return FAIL(ERROR_MEMORY, "out of memory for a device");
  *gpu->handle_server = (handle_server){.gpu = gpu, .mailbox = -1};

  status result = start_server(gpu->handle_server);
  if (result != OK) handle_server_stop(gpu);
  return result;
}

status handle_server_ticket(cuda_device *gpu, const void *address, handle_ticket *ticket) {
  pthread_mutex_lock(&start_lock);
  status result = ensure_server(gpu);
  if (result == OK) *ticket = gpu->handle_server->ticket;
  pthread_mutex_unlock(&start_lock);

  ticket->address = (uintptr_t)address;
  return result;
}

status handle_server_offer(cuda_device *gpu, handle_offer *offer, handle_ticket *ticket) {
  pthread_mutex_lock(&offers_lock);
  offer->next = offers;
  offers = offer;
  pthread_mutex_unlock(&offers_lock);
  return handle_server_ticket(gpu, offer, ticket);
}

void handle_server_withdraw(const handle_offer *offer) {
  pthread_mutex_lock(&offers_lock);
  handle_offer **link = &offers;
  while (*link && *link != offer) link = &(*link)->next;
  if (*link) *link = offer->next;
  pthread_mutex_unlock(&offers_lock);
}

/* ---- The side that asks. */

/* Returns whether the server's answer has come in time. Letters of strangers are dropped. */
static bool await_answer(int mailbox, const handle_ticket *ticket, int *descriptor, size_t *size) {
  const uint64_t deadline_ns = clock_ns() + REPEAT_NS;
  struct pollfd arrival = poll_for_input(mailbox);
  while (clock_ns() < deadline_ns && poll_until(&arrival, 1, deadline_ns) == OK) {
    message answer;
    mailbox_letter letter = {.body = &answer, .size = sizeof answer};
    if (!mailbox_receive(mailbox, &letter)) continue;

    if (is_same_secret(answer.secret, ticket->answer)) {
      *descriptor = letter.descriptor;
      *size = answer.number;
      return true;
    }
    socket_close(&letter.descriptor);
  }
  return false;
}

static status ask(int mailbox, const handle_ticket *ticket, size_t offset, int *descriptor, size_t *size) {
  message question = {.secret = ticket->question, .number = ticket->address + offset};
  const mailbox_letter letter = {.peer = ticket->server, .body = &question, .size = sizeof question, .descriptor = -1};

  for (int asked = 0; asked < MAX_QUESTIONS; asked++) {
    bool is_sent;
    if (mailbox_send(mailbox, &letter, &is_sent) != OK)
      return FAIL(ERROR_PEER, "its owner cannot be reached by a Unix socket: %s", error_message());
    if (!await_answer(mailbox, ticket, descriptor, size)) continue;

    if (!*size) return FAIL(ERROR_UNAVAILABLE, "its owner cannot export it");
    return *descriptor >= 0 ? OK : FAIL(ERROR_SYSTEM, "there is no descriptor left for it; raise ulimit -n");
  }
  return FAIL(ERROR_TIMEOUT, "its owner does not answer");
}

/* Each question has a mailbox of its own, with which any second answer to it is dropped. */
status handle_server_fetch(const handle_ticket *ticket, size_t offset, int *descriptor, size_t *size) {
  int mailbox;
  mailbox_address own;
  status result = mailbox_open(&mailbox, &own);
  if (result == OK) result = ask(mailbox, ticket, offset, descriptor, size);
  socket_close(&mailbox);
  return result;
}
