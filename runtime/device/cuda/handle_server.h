/* Hands a GPU's virtual memory to other processes. CUDA exports such an allocation only as a file descriptor, which
 * cannot be sent as plain data. So each GPU that shares any has a thread, which exports the allocation at an address
 * whenever a process of the host shows its ticket. It keeps nothing of the memory. Any thread may call these. */
#ifndef WEFT_RUNTIME_DEVICE_CUDA_HANDLE_SERVER_H
#define WEFT_RUNTIME_DEVICE_CUDA_HANDLE_SERVER_H

#include "runtime/bootstrap/listener.h"
#include "runtime/bootstrap/mailbox.h"
#include "runtime/device/cuda/cuda_device.h"

/* Where to ask for a range. It is plain data, and its layout is part of the wire format. */
typedef struct {
  mailbox_address server;
  secret question, answer; /* by which each side knows the other */
  uint64_t address;        /* in the server's process */
} handle_ticket;

/* Starts the GPU's server if need be. The ticket holds for as long as the device is open. */
status handle_server_ticket(cuda_device *gpu, const void *address, handle_ticket *ticket);

/* A handle that has no address to be found by, as a multicast object has none until all its members have joined. */
typedef struct handle_offer {
  struct handle_offer *next;
  CUmemGenericAllocationHandle handle;
  size_t size;
} handle_offer;

/* Gives a ticket for the offer, which must stay where it is until it is withdrawn. Any offer may be withdrawn. */
status handle_server_offer(cuda_device *gpu, handle_offer *offer, handle_ticket *ticket);
void handle_server_withdraw(const handle_offer *offer);

/* For the device's last user. */
void handle_server_stop(cuda_device *gpu);

/* Asks for the allocation that begins so far into the ticket's range. The caller closes the descriptor. */
status handle_server_fetch(const handle_ticket *ticket, size_t offset, int *descriptor, size_t *size);

#endif
