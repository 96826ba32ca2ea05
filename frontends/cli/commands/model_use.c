/* zinc model use and zinc model active, which set and print the saved default. */
#include "commands.h"
#include "zinc_catalog.h"

static zn_status check_fit(const zn_settings *settings, const zn_catalog_entry *entry,
                           zn_error *err) {
    zn_catalog_device device;
    zn_status st = zn_catalog_probe(settings, &device, err);
    if (st != ZN_OK || zn_catalog_fits(entry, &device) != ZN_FIT_NO) return st;
    return zn_fail(err, ZN_NO_MEMORY,
                   "%s needs about %s of memory, and %s has %s; choose a smaller model, or add -f",
                   entry->id, zn_format_size(entry->required_vram_bytes).text, device.name,
                   zn_format_size(device.memory_bytes).text);
}

static zn_status run_model_use(const cli_args *args, zn_error *err) {
    zn_catalog_entry entry;
    zn_status st = zn_catalog_find_installed(args->operands[0], &entry, err);
    if (st == ZN_OK && !cli_has(args, "-f") && !cli_has(args, "--force"))
        st = check_fit(args->settings, &entry, err);
    if (st == ZN_OK) st = zn_catalog_set_active(entry.id, err);
    if (st == ZN_OK) printf("Active model set to %s\n", entry.id);
    return st;
}

const cli_command cli_model_use = {
    .name = "model use",
    .operands = "ID",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Save an installed model as the default",
    .options = (const cli_option[]){{"--force", NULL, "Do so though it seems too large"},
                                    {"-f", NULL, "The same"},
                                    {0}},
    .run = run_model_use,
};

static zn_status run_model_active(const cli_args *args, zn_error *err) {
    (void)args;
    char id[ZN_CATALOG_ID_MAX];
    zn_status st = zn_catalog_active(id, err);
    if (st == ZN_OK) puts(*id ? id : "No active managed model configured.");
    return st;
}

const cli_command cli_model_active = {
    .name = "model active",
    .operands = "",
    .summary = "Print the default model's id",
    .run = run_model_active,
};
