/* Checks a call, and turns it into a work item. All that ranks must agree on follows from arguments common to them. */
#ifndef WEFT_RUNTIME_WORK_ITEM_H
#define WEFT_RUNTIME_WORK_ITEM_H

#include "runtime/comm.h"

/* A call that moves nothing gives an item without lanes. `stream` is as for code_store_get. */
status work_item_from_call(weft_comm *comm, const weft_call *call, void *const *stream, work_item *item);

#endif
