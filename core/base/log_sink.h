/* log_sink.h: where log lines and progress bars go: straight to stderr, or after zn_log_start_queue
 * through a bounded queue. Threads: any. */
#ifndef ZN_BASE_LOG_SINK_H
#define ZN_BASE_LOG_SINK_H

#include <stddef.h>

/* The text is written whole, or not at all. */
void zn_log_sink_write(const char *text, size_t size);

#endif
