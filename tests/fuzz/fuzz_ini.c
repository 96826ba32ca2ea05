/* The input is a zinc.ini. Every value that it leaves is one that a flag would have been allowed.
 */
#include "support.h"

static void check_values(const zn_settings *settings) {
    fuzz_check_settings(settings);
    for (zn_setting id = 0; id < ZN_SETTING_COUNT; id++)
        REQUIRE(!zn_settings_given(settings, id) ||
                !strpbrk(zn_settings_text(settings, id), "\r\n"));
}

static void check_models(const zn_settings *settings) {
    const char *name;
    for (uint32_t i = 0; (name = zn_settings_model_name(settings, i)); i++) {
        zn_settings *own;
        REQUIRE(*name && zn_settings_for_model(settings, i, &own, NULL) == ZN_OK);
        REQUIRE(!zn_settings_model_name(own, 0));
        REQUIRE(strcmp(zn_settings_text(own, ZN_SET_API_KEY),
                       zn_settings_text(settings, ZN_SET_API_KEY)) == 0);
        check_values(own);
        zn_settings_destroy(own);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *path = fuzz_write("zinc.ini", (zn_str){(const char *)data, size}, 0);
    zn_settings *settings;
    zn_error err = {0};
    REQUIRE(zn_settings_create(&settings, &err) == ZN_OK);
    if (zn_settings_read(settings, path, &err) == ZN_OK) {
        check_values(settings);
        check_models(settings);
        zn_error_set(&err, "unknown setting 'cpu.isa'");
        zn_settings_locate(settings, &err);
        REQUIRE(strstr(err.message, "unknown setting 'cpu.isa'"));
    } else {
        REQUIRE(strstr(err.message, path) && !strchr(err.message, '\n'));
    }
    zn_settings_destroy(settings);
    return 0;
}
