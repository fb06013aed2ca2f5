/* Chooses whether the proxy sends a call's data straight from the rank's registered buffers. Only the code of this rank
 * changes, and no other can tell, so the choice may depend on its pointers. See compiler-tools/zero_copy.h. */
#ifndef WEFT_RUNTIME_ENQUEUE_ZERO_COPY_H
#define WEFT_RUNTIME_ENQUEUE_ZERO_COPY_H

#include "runtime/enqueue/launch_builder.h"

/* Gives the item the zero-copy form of its program, if the call allows that. The item has its buffers and its sizes. */
status zero_copy_choose(const enqueue_context *context, program_id id, launch_builder *builder, work_item *item);

#endif
