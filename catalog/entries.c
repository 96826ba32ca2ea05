#include "entries.h"

#include <string.h>

#include "base/error.h"
#include "zinc_catalog.h"

/* The small files come first, so that a wrong mirror shows before the long download. */
static const zn_catalog_file smollm2_135m_files[] = {
    {"config.json", 861, "8eb740e8bbe4cff95ea7b4588d17a2432deb16e8075bc5828ff7ba9be94d982a"},
    {"tokenizer_config.json", 3764,
     "4ec77d44f62efeb38d7e044a1db318f6a939438425312dfa333b8382dbad98df"},
    {"tokenizer.json", 2104556, "9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c"},
    {"model.safetensors", 269060552,
     "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c"},
    {0},
};

static const zn_catalog_entry entries[] = {
    {
        .id = "smollm2-135m",
        .display_name = "SmolLM2 135M Instruct",
        .repository = "HuggingFaceTB/SmolLM2-135M-Instruct",
        .revision = "12fd25f77366fa6b3b4b768ec3050bf629380bac",
        .type = "q8_0",
        .vram_bytes = 512 << 20,
        .files = smollm2_135m_files,
    },
};

const zn_catalog_entry *zn_catalog_find(const char *id) {
    for (size_t i = 0; i < ZN_COUNT(entries); i++)
        if (strcmp(entries[i].id, id) == 0) return &entries[i];
    return NULL;
}

bool zn_catalog_has(const char *id) {
    return zn_catalog_find(id) != NULL;
}

const char *zn_catalog_id_at(size_t index) {
    return index < ZN_COUNT(entries) ? entries[index].id : NULL;
}
