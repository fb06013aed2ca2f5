/* Puts into words what is wrong with the routing of a dispatch to experts. */
#ifndef WEFT_RUNTIME_HEALTH_ROUTING_FAULT_H
#define WEFT_RUNTIME_HEALTH_ROUTING_FAULT_H

#include "kernels/experts.h"
#include "support/status.h"

/* Gives OK if the routing is good. */
status routing_fault_explain(routing_fault fault);

#endif
