/* browser.h: shows a page in the user's browser. Threads: any. */
#ifndef CLI_BROWSER_H
#define CLI_BROWSER_H

/* Returns at once, having started a thread with the caller's signal mask. Failure is a warning. */
void cli_open_browser(const char *origin, const char *path);

#endif
