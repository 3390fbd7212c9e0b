/* Uses the headers of system/ as the package does. Prints the first contract that is broken. */
#include "mxstore/system/atomics.h"
#include "mxstore/system/cpu.h"
#include "mxstore/system/memfd.h"
#include "mxstore/system/pages.h"
#include "mxstore/system/process.h"
#include "mxstore/system/threads.h"

#define REQUIRE(condition) \
    if (!(condition)) return puts(#condition), 1

static size_t question, answer;

static void *reply(void *unused) {
    while (mx_load(&question) == 0) mx_sleep_while(&question, 0, -1);
    mx_store(&answer, mx_load(&question) + 1);
    mx_wake(&answer, 1);
    return NULL;
}

int main(void) {
    REQUIRE(mx_start_thread(reply, NULL, "reply"));
    mx_sleep_while(&answer, 0, 20);
    REQUIRE(mx_load(&answer) == 0);
    mx_store(&question, 41);
    mx_wake(&question, 1);
    while (mx_load(&answer) == 0) mx_sleep_while(&answer, 0, -1);
    REQUIRE(mx_load(&answer) == 42);

    char *pages = mx_map_pages(MX_HUGE_PAGE, MX_HUGE_PAGE, 1);
    REQUIRE(pages != NULL && (uintptr_t)pages % MX_HUGE_PAGE == 0 && pages[MX_HUGE_PAGE - 1] == 0);
    pages[0] = 7;
    REQUIRE(!mx_discard_pages(pages, MX_HUGE_PAGE) && pages[0] == 7);
    REQUIRE(!mx_wipe_on_fork(pages, MX_HUGE_PAGE, 1));
    mx_unmap_pages(pages, MX_HUGE_PAGE);

    int descriptor;
    REQUIRE(mx_create_memfd(4096, &descriptor) == ENOSYS);
    REQUIRE(!mx_peek(&answer, &question, sizeof answer));
    REQUIRE(mx_last_level_cache() > 0 && mx_peak_resident_bytes() > 0);
    return 0;
}
