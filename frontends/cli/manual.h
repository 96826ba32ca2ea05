/* manual.h: the man page and shell completions, printed from the tables of commands and settings.
 * Threads: the main thread. */
#ifndef CLI_MANUAL_H
#define CLI_MANUAL_H

void cli_print_man_page(void);
void cli_print_bash_completion(void);
void cli_print_zsh_completion(void);
void cli_print_fish_completion(void);

/* Answers a completion script: prints what the last word may become, a line each, with a tab before
 * any description. The words are those after the program's name. CLI_FILES stands for file names.
 */
void cli_complete(int n_words, char **words);

#define CLI_COMPLETE_COMMAND "--complete"
#define CLI_FILES ":files"

#endif
