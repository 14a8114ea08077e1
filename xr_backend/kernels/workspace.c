/* The memory and the decoders' contexts that one thread reuses. */

#define _DEFAULT_SOURCE
#include <stdlib.h>
#ifdef __linux__
#include <sys/mman.h>
#endif

#include "kernels.h"

#ifndef __has_feature
#define __has_feature(name) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
enum { EXACT = true }; /* so that the sanitizer knows where a buffer ends */
#else
enum { EXACT = false };
#endif

enum { PAGE = 1 << 12, HUGE_PAGE = 1 << 21 };

uint8_t *reserve(Workspace *workspace, int buffer, Size size) {
    Size kept = workspace->sizes[buffer];
    if (workspace->memory[buffer] && (size == kept || (size < kept && !EXACT)))
        return workspace->memory[buffer];
    free(workspace->memory[buffer]);
    size += EXACT ? 0 : size / 4; /* the next chunk may be a little longer */
    uint8_t *memory = workspace->memory[buffer] = malloc(size ? (size_t)size : 1);
    workspace->sizes[buffer] = memory ? size : 0;
#ifdef MADV_HUGEPAGE
    if (memory && size >= 2 * HUGE_PAGE) { /* one fault then does the work of 512 */
        size_t skipped = -(uintptr_t)memory % PAGE;
        madvise(memory + skipped, (size_t)size - skipped, MADV_HUGEPAGE);
    }
#endif
    return memory;
}

void trim(Workspace *workspace, Size most) {
    for (int n = 0; n < BUFFERS; n++) {
        if (workspace->sizes[n] > most) {
            free(workspace->memory[n]);
            workspace->memory[n] = NULL;
            workspace->sizes[n] = 0;
        }
    }
}

void release(Workspace *workspace) {
    trim(workspace, -1);
    if (workspace->zstd && libraries.zstd_free) libraries.zstd_free(workspace->zstd);
}
