/* zinc help, and --help: describes the commands and the settings. */
#include <string.h>

#include "commands.h"
#include "manual.h"

enum { FLAG_WIDTH = 24 };

#define LOADING_SETTINGS                                                                       \
    "model.path model.id model.hf_repo model.context model.kv_type model.kv_quant model.lora " \
    "backend"

const cli_option cli_general_options[] = {
    {"--config", "FILE", "The ini file of settings"},
    {"-o", "SECTION.KEY=VALUE", "Any setting; 'zinc help settings' lists them"},
    {"--help", NULL, "Help, as does -h; after a command, that command's"},
    {"--help-all", NULL, "Help with the flags of every command"},
    {0}};

static void print_flag(const char *short_flag, const char *flag, const char *value_name,
                       const char *help) {
    char left[64];
    snprintf(left, sizeof left, "%s%s%s %s", short_flag ? short_flag : "", short_flag ? ", " : "",
             flag, value_name ? value_name : "");
    if (strlen(left) > FLAG_WIDTH) {
        printf("  %s\n", left);
        *left = '\0';
    }
    printf("  %-*s %s\n", FLAG_WIDTH, left, help);
}

static void print_options(const cli_option *options) {
    for (const cli_option *o = options; o && o->flag; o++)
        print_flag(NULL, o->flag, o->value_name, o->help);
}

/* Prints the flags of a key or a section that have not been printed yet. "" is every section. */
static void print_flags_of(zn_str scope, bool printed[ZN_SETTING_COUNT]) {
    for (zn_setting id = 0; id < ZN_SETTING_COUNT; id++) {
        const zn_setting_info *info = zn_setting_describe(id);
        if (!info->flag || printed[id] || strncmp(info->key, scope.data, scope.size) != 0 ||
            (scope.size > 0 && info->key[scope.size] && info->key[scope.size] != '.'))
            continue;
        print_flag(info->short_flag, info->flag, info->value_name, info->help);
        printed[id] = true;
    }
}

static void print_setting_flags(void) {
    bool printed[ZN_SETTING_COUNT] = {0};
    puts("\nFlags of settings:");
    print_flags_of(zn_str_of(""), printed);
    puts("\nFlags for every command:");
    print_options(cli_general_options);
}

static void print_overview(void) {
    puts("zinc runs GGUF language models on the best device it finds.\n\n"
         "Usage: zinc COMMAND [ARGUMENTS] [FLAGS]\n"
         "MODEL is a GGUF file, an id from 'zinc model list', or OWNER/REPO[:QUANT] on Hugging "
         "Face.\n\nCommands:");
    for (size_t i = 0; cli_commands[i]; i++)
        printf("  %-14s %s\n", cli_commands[i]->name, cli_commands[i]->summary);
}

static void print_command(const cli_command *command) {
    const char *scopes = command->settings;
    if (!scopes) scopes = strstr(command->operands, "MODEL") ? LOADING_SETTINGS : "";
    printf("Usage: zinc %s %s\n%s.\n", command->name, command->operands, command->summary);
    if (command->options || *scopes) puts("\nFlags:");
    print_options(command->options);
    bool printed[ZN_SETTING_COUNT] = {0};
    for (size_t size; *scopes; scopes += size + (scopes[size] == ' ')) {
        size = strcspn(scopes, " ");
        print_flags_of((zn_str){scopes, size}, printed);
    }
    puts("\nFlags for every command:");
    print_flags_of(zn_str_of("log.quiet"), printed);
    print_flags_of(zn_str_of("log.debug"), printed);
    print_options(cli_general_options);
}

void cli_print_help(const cli_command *command) {
    if (command) {
        print_command(command);
        return;
    }
    print_overview();
    print_setting_flags();
}

void cli_print_all_help(void) {
    print_overview();
    for (size_t i = 0; cli_commands[i]; i++) {
        const cli_command *command = cli_commands[i];
        if (command->options) printf("\nFlags of zinc %s:\n", command->name);
        print_options(command->options);
    }
    puts("\nFlags in place of a command:");
    print_flag(NULL, "--check", NULL, "The same as zinc check");
    print_flag(NULL, "--version", NULL, "The same as zinc version");
    print_setting_flags();
}

static void print_values(const zn_setting_info *info) {
    switch (info->type) {
    case ZN_SETTING_TEXT: fputs("text", stdout); break;
    case ZN_SETTING_SIZE: fputs("bytes, or with K, M, G or T", stdout); break;
    case ZN_SETTING_SWITCH: fputs("0, 1", stdout); break;
    case ZN_SETTING_CHOICE:
        for (const char *c = info->value_name; *c; c++) printf(*c == '|' ? ", " : "%c", *c);
        break;
    default: printf("%.10g to %.10g", info->min, info->max);
    }
}

static void print_setting_row(const zn_setting_info *info) {
    printf("| `%s` |", info->key);
    const char *const spellings[] = {info->short_flag, info->flag, info->variable};
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++)
        if (spellings[i]) printf(" `%s`", spellings[i]);
    fputs(" | ", stdout);
    print_values(info);
    printf(" | %s | %s. |\n", info->initial, info->help);
}

static void print_settings_page(void) {
    puts(
        "# Settings\n\n"
        "This page is the output of `zinc help settings`.\n\n"
        "`-o section.key=value` sets any of these, and some also have a flag or an environment\n"
        "variable. A flag beats the environment, which beats [the ini file](cli.md#the-ini-file),\n"
        "which beats the default. A model file's `general.sampling` keys replace the defaults of\n"
        "the `sampling` section.\n\n"
        "| Key | Also | Values | Default | Meaning |\n|---|---|---|---|---|");
    for (zn_setting id = 0; id < ZN_SETTING_COUNT; id++) print_setting_row(zn_setting_describe(id));
    puts("\nA section named after a backend goes to that backend, which checks it: for example\n"
         "`-o cuda.portable=1`. [hardware.md](hardware.md) lists those keys.");
}

static const struct {
    const char *topic;
    void (*print)(void);
} pages[] = {{"settings", print_settings_page},
             {"man", cli_print_man_page},
             {"bash", cli_print_bash_completion},
             {"zsh", cli_print_zsh_completion},
             {"fish", cli_print_fish_completion}};

static zn_status run_help(const cli_args *args, zn_error *err) {
    if (args->n_operands == 0) {
        cli_print_help(NULL);
        return ZN_OK;
    }
    char topic[128];
    bool two_words = args->n_operands == 2;
    snprintf(topic, sizeof topic, "%s%s%s", args->operands[0], two_words ? " " : "",
             two_words ? args->operands[1] : "");
    const cli_command *command = cli_find_command(topic);
    if (command || cli_is_command_group(topic)) {
        cli_print_help(command);
        return ZN_OK;
    }
    for (size_t i = 0; i < sizeof pages / sizeof *pages; i++) {
        if (strcmp(topic, pages[i].topic) != 0) continue;
        pages[i].print();
        return ZN_OK;
    }
    return zn_fail(err, ZN_BAD_ARGUMENT, "no help on '%s'; zinc --help lists the commands", topic);
}

const cli_command cli_help = {
    .name = "help",
    .operands = "[COMMAND | settings | man | bash | zsh | fish]",
    .max_operands = 2,
    .summary = "Describe a command or every setting, or print the man page or a shell's completion",
    .run = run_help,
};
