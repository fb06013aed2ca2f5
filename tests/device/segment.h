/* Virtual memory as a client's allocator makes it: reserved addresses, into which pieces are mapped one by one. These
 * functions fail the case, so a rank's task calls them only where ranks are processes. */
#ifndef WEFT_TESTS_DEVICE_SEGMENT_H
#define WEFT_TESTS_DEVICE_SEGMENT_H

#include "runtime/device/device.h"

enum { PIECE_BYTES = 2 << 20 };

char *segment_reserve(device *gpu, size_t size);
/* Maps a new allocation to which only this GPU has access. */
void segment_map(device *gpu, char *at, size_t size, bool is_exportable);
void segment_unmap(char *at, size_t size);
void segment_free(char *segment, size_t size);

bool is_virtual_memory(void *address);
/* By cuMemGetInfo. */
size_t free_gpu_bytes(device *gpu);

#endif
