/* tuning.h: has a module choose its kernels by timing them. Threads: as for the backend. */
#ifndef ZN_MODULES_TUNING_H
#define ZN_MODULES_TUNING_H

#include "modules/backend.h"
#include "zinc_buffer.h"

/* Applies what the module remembers. Both of these set the backend's step_percents. */
void zn_tuning_recall(zn_backend *backend, const zn_settings *settings);
/* Runs the short timing, if it is due. Only losing the device or being cancelled is a failure. Any
 * choices in force are added to `choices`. */
zn_status zn_tuning_once(zn_backend *backend, const zn_settings *settings, zn_buffer *choices,
                         zn_error *err);

#endif
