/* Whether another runtime can run a plan, by its limits, its buffering and its known defects. See docs/targets.md. */
#ifndef WEFT_PEERS_PEER_H
#define WEFT_PEERS_PEER_H

#include "compiler-tools/check.h"

typedef enum { PEER_MSCCL, PEER_AZURE, PEER_RCCL, PEER_MSCCLPP, PEERS } peer_runtime;

extern const char *const peer_names[PEERS];

/* Adds `target` diagnostics to a plan that still has its text. An error among them means that it does not fit. */
status check_for_peer(checked_plan *checked, peer_runtime peer, bool *fits);

#endif
