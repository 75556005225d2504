/* Dates as people and spreadsheets write them, with or without a time of day. */
#pragma once

#include <stdbool.h>

typedef enum mx_date_order { MX_DMY, MX_MDY, MX_YMD, MX_NUM_DATE_ORDERS } mx_date_order;

typedef struct mx_date {
    int parts[3];        /* As written; or if `is_settled`, the year, the month and the day. */
    unsigned orders;     /* A bit for each order that makes them a day of the calendar. */
    bool is_settled;     /* Whether the spelling shows the order, by a month's name or a long year in front. */
    bool has_short_year; /* Of two digits. */
    bool has_dashes;
    double time; /* Seconds from that day's midnight in UTC. A time with no zone is taken as it stands. */
} mx_date;

/* Takes 2024-01-31, 31/1/2024, 01.31.24, 31-Jan-2024, "Wed, January 31st, 2024" and the like, and after any of them
 * 14:05, 2:05:59.5 PM or T14:05:59+01:00. With `may_be_compact`, 20240131 too. */
bool mx_date_read(const char *text, bool may_be_compact, mx_date *date);

/* Seconds since 1970, or NaN if the order does not fit. A short year is among the hundred from `first_year` on. */
double mx_date_seconds(const mx_date *date, mx_date_order order, int first_year);
