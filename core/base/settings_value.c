/* settings_value.c: parses and checks a setting's value. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/settings.h"
#include "zinc_error.h"

static bool is_one_of(const char *value, const char *choices) {
    while (*choices) {
        size_t length = strcspn(choices, "|");
        if (strlen(value) == length && strncasecmp(value, choices, length) == 0) return true;
        choices += length + (choices[length] == '|');
    }
    return false;
}

static zn_status parse_number(const zn_setting_info *info, const char *value, double *number,
                              zn_error *err) {
    bool whole = info->type == ZN_SETTING_INTEGER;
    char *end;
    *number = whole ? (double)strtoll(value, &end, 10) : strtod(value, &end);
    if (end != value && !*end && *number >= info->min && *number <= info->max) return ZN_OK;
    return zn_fail(err, ZN_BAD_ARGUMENT, "%s must be a %s from %.10g to %.10g, not '%s'", info->key,
                   whole ? "whole number" : "number", info->min, info->max, value);
}

uint32_t zn_parse_list(const zn_setting_info *info, const char *value, int64_t items[ZN_MAX_LIST]) {
    for (uint32_t n = 0; n < ZN_MAX_LIST; n++) {
        char *end;
        items[n] = strtoll(value, &end, 10);
        double least = n == 0 && !*end ? info->min : 0;
        if (end == value || (double)items[n] < least || (double)items[n] > info->max) return 0;
        for (uint32_t i = 0; i < n; i++)
            if (items[i] == items[n]) return 0;
        if (*end != ',') return *end ? 0 : n + 1;
        value = end + 1;
    }
    return 0;
}

static zn_status parse_first(const zn_setting_info *info, const char *value, double *number,
                             zn_error *err) {
    int64_t items[ZN_MAX_LIST];
    if (!zn_parse_list(info, value, items))
        return zn_fail(err, ZN_BAD_ARGUMENT,
                       "%s must be a whole number from %.10g to %.10g, or up to %d different ones "
                       "such as 0,1, not '%s'",
                       info->key, info->min, info->max, ZN_MAX_LIST, value);
    *number = (double)items[0];
    return ZN_OK;
}

static zn_status parse_size(const zn_setting_info *info, const char *value, double *number,
                            zn_error *err) {
    static const char *const units[] = {"B", "K|KB|KiB", "M|MB|MiB", "G|GB|GiB", "T|TB|TiB"};
    char *end;
    *number = strtod(value, &end);
    bool plain = end != value && end == value + strspn(value, "0123456789.");
    const char *unit = end + strspn(end, " ");
    size_t power = 0;
    for (; *unit && power < ZN_COUNT(units) && !is_one_of(unit, units[power]); power++)
        *number *= 1024;
    if (plain && power < ZN_COUNT(units) && *number < 0x1p60 && (*number == 0 || *number >= 1))
        return ZN_OK;
    return zn_fail(err, ZN_BAD_ARGUMENT,
                   "%s must be a size such as 12G, 7.5GiB, 800M or a number of bytes, not '%s'",
                   info->key, value);
}

zn_status zn_parse_setting(const zn_setting_info *info, const char *value, double *number,
                           zn_error *err) {
    *number = 0;
    switch (info->type) {
    case ZN_SETTING_TEXT: return ZN_OK;
    case ZN_SETTING_CHOICE:
        if (is_one_of(value, info->value_name)) return ZN_OK;
        return zn_fail(err, ZN_BAD_ARGUMENT, "%s must be one of %s, not '%s'", info->key,
                       info->value_name, value);
    case ZN_SETTING_SWITCH:
        *number = is_one_of(value, "1|true|yes|on");
        if (*number || is_one_of(value, "0|false|no|off")) return ZN_OK;
        return zn_fail(err, ZN_BAD_ARGUMENT, "%s must be 0 or 1, not '%s'", info->key, value);
    case ZN_SETTING_LIST: return parse_first(info, value, number, err);
    case ZN_SETTING_SIZE: return parse_size(info, value, number, err);
    default: return parse_number(info, value, number, err);
    }
}
