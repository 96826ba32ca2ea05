/* bulk_copy.h: non-temporal copies of much memory that this core will not read again. Threads:
 * any. */
#ifndef ZN_BULK_COPY_H
#define ZN_BULK_COPY_H

#include <stddef.h>

/* This works as memcpy does. It suits a series of calls that read onwards, however short each
 * is. */
void zn_bulk_copy(void *dst, const void *src, size_t bytes);
/* Until a thread has called this, other threads and devices may not see its copies. */
void zn_bulk_copy_end(void);

#endif
