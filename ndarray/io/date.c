#include "ndarray/io/date.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

enum { MINUTE = 60, HOUR = 60 * MINUTE, DAY = 24 * HOUR, MOST_DIGITS = 9 };

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

/* Not tolower, which follows the locale. 0 for anything but an ASCII letter. */
static char small_letter(char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z' ? (char)(c | 0x20) : '\0'; }

/* Each of these moves the cursor only if it finds what it looks for. */

static bool take(const char **at, char c) {
    const bool is_next = **at == c;
    *at += is_next;
    return is_next;
}

static inline bool skip(const char **at, const char *text) {
    const bool is_next = **at == *text && strncmp(*at, text, strlen(text)) == 0;
    if (is_next) *at += strlen(text);
    return is_next;
}

static bool skip_spaces(const char **at) {
    const char *const start = *at;
    while (take(at, ' ') || skip(at, "\u00a0") || skip(at, "\u202f")) {
    }
    return *at > start;
}

/* Gives the count of digits. */
static int read_number(const char **at, int *value) {
    int count = 0;
    for (*value = 0; is_digit(**at) && count < MOST_DIGITS; count++) *value = *value * 10 + *(*at)++ - '0';
    return count;
}

/* A word in any case, whole or cut to three letters or more. Gives its place in the list from 1, or 0. */
static int read_word(const char **at, const char *const *words) {
    for (int i = 0; words[i] && small_letter(**at); i++) {
        size_t length = 0;
        while (words[i][length] && small_letter((*at)[length]) == words[i][length]) length++;
        if (small_letter((*at)[length]) || (length < 3 && words[i][length])) continue;
        *at += length;
        return i + 1;
    }
    return 0;
}
#define READ_WORD(at, ...) read_word(at, (const char *const[]){__VA_ARGS__, NULL})

static int read_month(const char **at) {
    static const char *const months[] = {"january", "february",  "march",   "april",    "may",      "june", "july",
                                         "august",  "september", "october", "november", "december", NULL};
    return read_word(at, months);
}

static void skip_punctuation(const char **at) {
    while (**at && strchr(".,-/", **at)) ++*at;
    skip_spaces(at);
}

static bool is_leap(int year) { return year % 4 == 0 && (year % 100 != 0 || year % 400 == 0); }

static bool is_day(int year, int month, int day) {
    static const int lengths[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    return month >= 1 && month <= 12 && day >= 1 && day <= lengths[month - 1] + (month == 2 && is_leap(year));
}

/* Where each order has the year, the month and the day. */
static const int places[MX_NUM_DATE_ORDERS][3] = {[MX_DMY] = {2, 1, 0}, [MX_MDY] = {2, 0, 1}, [MX_YMD] = {0, 1, 2}};

static inline void try_order(mx_date *date, mx_date_order order) {
    const int *place = places[order];
    if (is_day(date->parts[place[0]], date->parts[place[1]], date->parts[place[2]])) date->orders |= 1U << order;
}

static bool settle(mx_date *date, int year, int year_digits, int month, int day) {
    *date = (mx_date){{year, month, day}, .is_settled = true, .has_short_year = year_digits == 2};
    try_order(date, MX_YMD);
    return year_digits == 2 || year_digits == 4;
}

static int read_day(const char **at) {
    int day;
    if (read_number(at, &day) > 2) return 0;
    READ_WORD(at, "st", "nd", "rd", "th");
    return day;
}

static bool read_time(const char **at, double *time);

/* What follows the month in "Jan 31, 2024", or in "Jan 31 14:05:00 2024", as C's ctime has it. */
static bool read_day_and_year(const char **at, int month, mx_date *date) {
    int year;
    double time = 0;
    skip_punctuation(at);
    const int day = read_day(at);
    skip_punctuation(at);
    if ((*at)[strspn(*at, "0123456789")] == ':' && !read_time(at, &time)) return false;
    skip_spaces(at);
    const int digits = read_number(at, &year);
    const bool is_read = settle(date, year, digits, month, day);
    date->time = time;
    return is_read;
}

/* What follows the first number of "31 Jan 2024" or "2024-Jan-31". */
static bool read_month_between(const char **at, int first, int first_digits, mx_date *date) {
    int last;
    READ_WORD(at, "st", "nd", "rd", "th");
    skip_punctuation(at);
    skip(at, "of ");
    const int month = read_month(at);
    skip_punctuation(at);
    const int last_digits = read_number(at, &last);
    return first_digits == 4 ? settle(date, first, 4, month, last) : settle(date, last, last_digits, month, first);
}

/* What follows the first number of 31/1/2024. 1.2.10 is a version and 3-1-10 a score, so with those marks a short year
 * needs the other parts padded. */
static bool read_numbers(const char **at, int first, int first_digits, mx_date *date) {
    const char mark = *(*at)++;
    int second, last;
    const bool is_spaced = take(at, ' '); /* "31. 1. 2024" */
    const int second_digits = read_number(at, &second);
    const int last_digits = take(at, mark) && take(at, ' ') == is_spaced ? read_number(at, &last) : 0;
    if (second_digits > 2 || last_digits == 0) return false;
    if (first_digits == 4) return last_digits <= 2 && settle(date, first, 4, second, last);
    const bool is_padded = first_digits == 2 && second_digits == 2;
    if (first_digits > 2 || (last_digits != 4 && !(last_digits == 2 && (is_padded || mark == '/')))) return false;
    *date = (mx_date){{first, second, last}, .has_short_year = last_digits == 2, .has_dashes = mark == '-'};
    try_order(date, MX_DMY);
    try_order(date, MX_MDY);
    if (date->has_short_year && is_padded) try_order(date, MX_YMD);
    return true;
}

/* What follows the year of Chinese and Japanese dates. */
static bool read_ideographs(const char **at, int year, mx_date *date) {
    int month, day;
    return read_number(at, &month) && skip(at, "\u6708") && read_number(at, &day) && skip(at, "\u65e5") &&
           settle(date, year, 4, month, day);
}

static bool read_calendar_day(const char **at, bool may_be_compact, mx_date *date) {
    static const char *const days[] = {"monday", "tuesday",  "wednesday", "thursday",
                                       "friday", "saturday", "sunday",    NULL};
    if (!is_digit(**at) && read_word(at, days)) skip_punctuation(at);
    const int month = is_digit(**at) ? 0 : read_month(at);
    if (month) return read_day_and_year(at, month, date);
    int first;
    const int digits = read_number(at, &first);
    if (digits == 8 && may_be_compact) return settle(date, first / 10000, 4, first / 100 % 100, first % 100);
    if (digits == 0 || digits == 3 || digits > 4) return false;
    if ((**at == '-' || **at == '/' || **at == '.') && is_digit((*at)[1 + (**at == '.' && (*at)[1] == ' ')]))
        return read_numbers(at, first, digits, date);
    if (digits == 4 && skip(at, "\u5e74")) return read_ideographs(at, first, date);
    return read_month_between(at, first, digits, date);
}

/* Takes the zone's offset off the time. Names that stand for several zones, such as CST and IST, are left out. */
static bool read_zone(const char **at, double *time) {
    static const int hours_ahead[] = {0, 1, 2, -5, -4, -7, -6, -8, -7};
    const int zone = READ_WORD(at, "cet", "cest", "est", "edt", "mst", "mdt", "pst", "pdt");
    *time -= hours_ahead[zone] * HOUR;
    if (zone) return true;
    const bool is_named = READ_WORD(at, "z", "utc", "gmt");
    const int sign = take(at, '+') ? 1 : take(at, '-') ? -1 : 0;
    if (!sign) return true;
    int hours, minutes = 0;
    const int digits = read_number(at, &hours);
    if (digits == 4) {
        minutes = hours % 100;
        hours /= 100;
    } else if ((digits != 2 && !(digits == 1 && is_named)) || (take(at, ':') && read_number(at, &minutes) != 2)) {
        return false;
    }
    *time -= sign * (hours * HOUR + minutes * MINUTE);
    skip(at, " UTC"); /* As Go writes it. */
    return hours < 24 && minutes < 60;
}

static bool read_time(const char **at, double *time) {
    int hours, minutes = 0, seconds = 0, fraction = 0, decimals = 0;
    if (!read_number(at, &hours)) return false;
    const bool has_minutes = take(at, ':');
    if (has_minutes && read_number(at, &minutes) != 2) return false;
    if (take(at, ':') && read_number(at, &seconds) != 2) return false;
    if ((take(at, '.') || take(at, ',')) && (decimals = read_number(at, &fraction)) == 0) return false;
    skip_spaces(at);
    const int half = skip(at, "a.m.") ? 1 : skip(at, "p.m.") ? 2 : READ_WORD(at, "am", "pm");
    if (!(half || has_minutes) || hours > (half ? 12 : 23) || minutes > 59 || seconds > 60) return false;
    if (half) hours = hours % 12 + (half - 1) * 12;
    *time = hours * HOUR + minutes * MINUTE + seconds + (decimals ? fraction / pow(10, decimals) : 0);
    skip_spaces(at);
    return read_zone(at, time);
}

bool mx_date_read(const char *text, bool may_be_compact, mx_date *date) {
    if (!is_digit(*text)) skip_spaces(&text);
    if (!read_calendar_day(&text, may_be_compact, date) || !date->orders) return false;
    if (!*text) return true;
    const bool has_mark =
        take(&text, 'T') || take(&text, 't') || take(&text, ',') || take(&text, ':') || skip(&text, " at");
    if (!skip_spaces(&text) && !has_mark) return !*text;
    if ((*text || has_mark) && !read_time(&text, &date->time)) return false;
    skip_spaces(&text);
    return !*text;
}

/* Years are counted from March, which puts the leap day last. */
static int64_t days_since_1970(int year, int month, int day) {
    enum { CYCLE = 400, DAYS_IN_CYCLE = 146097, DAYS_BEFORE_1970 = 719468 };
    const int64_t years = year + CYCLE - (month <= 2), months = (month + 9) % 12;
    const int64_t days = 365 * years + years / 4 - years / 100 + years / 400 + (153 * months + 2) / 5 + day - 1;
    return days - DAYS_IN_CYCLE - DAYS_BEFORE_1970;
}

double mx_date_seconds(const mx_date *date, mx_date_order order, int first_year) {
    if (date->is_settled) order = MX_YMD;
    const int *place = places[order], month = date->parts[place[1]], day = date->parts[place[2]];
    int year = date->parts[place[0]];
    if (date->has_short_year) year = first_year + (year + 100 - first_year % 100) % 100;
    if (!(date->orders >> order & 1) || !is_day(year, month, day)) return NAN;
    return (double)(days_since_1970(year, month, day) * DAY) + date->time;
}
