/* budget.h: scales down resource limits in fuzzing builds, so that a small input can reach them. */
#ifndef ZN_BASE_BUDGET_H
#define ZN_BASE_BUDGET_H

#ifndef ZN_BUDGET_PERCENT
#define ZN_BUDGET_PERCENT 100
#endif

#define ZN_BUDGET(amount) ((long long)(amount)*ZN_BUDGET_PERCENT / 100)

#endif
