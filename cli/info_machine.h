/* The part of weft info that shows this host: its GPUs and NICs, the paths between them, and each GPU's RDMA port. */
#ifndef WEFT_CLI_INFO_MACHINE_H
#define WEFT_CLI_INFO_MACHINE_H

#include "compiler-tools/formats/json_values.h"

/* The caller owns the object. It holds only "error" if the host's topology file cannot be read. */
json_t *describe_machine(void);
void print_machine(const json_t *description);

#endif
