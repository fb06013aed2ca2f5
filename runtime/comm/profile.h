/* What each rank that joins by a unique id tells all the others first. Its layout is part of the wire format. */
#ifndef WEFT_RUNTIME_COMM_PROFILE_H
#define WEFT_RUNTIME_COMM_PROFILE_H

#include "runtime/bootstrap/socket.h"
#include "runtime/device/device.h"
#include "runtime/topology/host.h"

/* What a site allows between the ranks of a host. */
typedef struct {
  uint32_t p2p_level; /* a path_kind */
  uint32_t allows_shared_memory;
} path_rules;

typedef struct {
  /* All ranks must have the same of these, since they would otherwise choose differently. Some are hashes. */
  uint64_t plans, backend, scratch_bytes, slice_bytes, blocks, overlap, strict, transport, protocol, tuning;
  uint64_t batch_invariant, accumulates_in_f32, synthesises, keeps_to_rails, forbids_forwarding, wants_multicast;
  uint64_t wants_network_packets;

  host_marks host;
  uint64_t process;
  char gpu[sizeof((device *)0)->pci_address];
  path_rules rules;
  uint64_t usable_transports; /* as transports_usable gives them, if the choice is left to weft */
  uint64_t has_tuner;         /* it has found a tuner plugin, which may yet fail to start */
  uint64_t identity;          /* rank 0's becomes the communicator's */
  endpoint shrink_address, ring_address;
  device_capacity capacity;

  uint32_t status;   /* of the rank's own preparations. Unless it is OK, nothing above means anything */
  char message[252]; /* the start of its error */
} rank_profile;

/* Fails, alike on all ranks, if any has failed or differs from the others. */
status profiles_check(const rank_profile *all, uint32_t ranks);

#endif
