/* Copies of many small pieces, and streaming. */

INLINE void copy_elements(char *restrict dst, ptrdiff_t dst_step, const char *restrict src,
                          ptrdiff_t src_step, size_t count, size_t width) {
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++, dst += dst_step, src += src_step) memcpy(dst, src, width);
}

/* With constant steps the compiler vectorises a flip, a fill, and every second element. */
INLINE void copy_stepped(char *dst, ptrdiff_t dst_step, const char *src, ptrdiff_t src_step,
                         size_t count, ptrdiff_t width) {
    if (dst_step == width && src_step == -width) {
        copy_elements(dst, width, src, -width, count, width);
    } else if (dst_step == width && src_step == 0) {
        copy_elements(dst, width, src, 0, count, width);
    } else if (dst_step == width && src_step == 2 * width) {
        copy_elements(dst, width, src, 2 * width, count, width);
    } else {
        copy_elements(dst, dst_step, src, src_step, count, width);
    }
}

/* Pieces of `width` to twice that, as two moves that may overlap. */
INLINE void copy_ends(char *restrict dst, ptrdiff_t dst_step, const char *restrict src,
                      ptrdiff_t src_step, size_t count, size_t nbytes, size_t width) {
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++, dst += dst_step, src += src_step) {
        memcpy(dst, src, width);
        memcpy(dst + nbytes - width, src + nbytes - width, width);
    }
}

static void pieces(char *dst, ptrdiff_t dst_step, const char *src, ptrdiff_t src_step, size_t count,
                   size_t nbytes) {
    switch (nbytes) {
    case 1: return copy_stepped(dst, dst_step, src, src_step, count, 1);
    case 2: return copy_stepped(dst, dst_step, src, src_step, count, 2);
    case 3: return copy_ends(dst, dst_step, src, src_step, count, 3, 2);
    case 4: return copy_stepped(dst, dst_step, src, src_step, count, 4);
    case 5 ... 7: return copy_ends(dst, dst_step, src, src_step, count, nbytes, 4);
    case 8: return copy_stepped(dst, dst_step, src, src_step, count, 8);
    case 9 ... 15: return copy_ends(dst, dst_step, src, src_step, count, nbytes, 8);
    case 16: return copy_elements(dst, dst_step, src, src_step, count, 16);
    case 17 ... 32: return copy_ends(dst, dst_step, src, src_step, count, nbytes, 16);
    case 33 ... 63: return copy_ends(dst, dst_step, src, src_step, count, nbytes, 32);
    }
    /* These are too short for the hardware to prefetch. */
    const ptrdiff_t ahead = (ptrdiff_t)(1 + 2048 / nbytes) * src_step;
    for (size_t i = 0; i < count; i++, dst += dst_step, src += src_step) {
        if (nbytes > 2048) {
            memcpy(dst, src, nbytes);
            continue;
        }
        const char *later = (const char *)((uintptr_t)src + (uintptr_t)ahead);
        __builtin_prefetch(later + nbytes - 1);
        for (size_t done = 0; done + LINE < nbytes; done += LINE) {
            __builtin_prefetch(later + done);
            for (size_t at = done; at < done + LINE; at += VECTOR) store(dst + at, load(src + at));
        }
        for (size_t at = nbytes - LINE; at < nbytes; at += VECTOR) store(dst + at, load(src + at));
    }
}

/* Only whole cache lines are streamed: a partial one would be read back from memory. */
static void stream(char *dst, const char *src, size_t nbytes) {
    size_t done = -(uintptr_t)dst & (LINE - 1);
    if (done > nbytes) done = nbytes;
    if (done) memcpy(dst, src, done);
    for (; done + LINE <= nbytes; done += LINE) {
        for (size_t i = 0; i < LINE; i += VECTOR) {
            store_past_cache(dst + done + i, load(src + done + i));
        }
    }
    if (done < nbytes) memcpy(dst + done, src + done, nbytes - done);
}
