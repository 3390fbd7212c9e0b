/* Transposes with one axis too short for a tile: a few channels, interleaved to planar and back.
 *
 * A lane's worth of pixels fills `count` lanes either way. Each output is put together from all
 * the inputs, by indices that say which of their bytes it takes. */

#define MAX_CHANNELS 15

#ifndef NO_PICK
typedef uint8_t lane_bytes __attribute__((vector_size(16)));

/* Which bytes of input `in` go into output `out`. A plane's index is its channel. */
INLINE lane_bytes indices_for(uint8_t out, uint8_t in, uint8_t count, uint8_t width, int planar) {
    const lane_bytes place = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const lane_bytes byte = place & (uint8_t)(width - 1);
    if (planar) {
        const lane_bytes packed = (place - byte) * count + byte + (uint8_t)(out * width);
        return (packed & 15) | (lane_bytes)(packed >> 4 != in);
    }
    const lane_bytes element = (place + (uint8_t)(16 * out)) >> __builtin_ctz(width);
    const lane_bytes pixel = element / count;
    return (pixel * width + byte) | (lane_bytes)(element - pixel * count != in);
}

/* `nbytes`, of each plane, is a multiple of VECTOR. */
INLINE void shuffle(char *dst, const char *src, ptrdiff_t plane_stride, ptrdiff_t nbytes,
                    ptrdiff_t count, ptrdiff_t outputs, ptrdiff_t width, int to_planar) {
    lane_bytes indices[MAX_CHANNELS * MAX_CHANNELS]; /* Whole vectors would fill a small stack. */
    vector inputs[MAX_CHANNELS];
    for (ptrdiff_t out = 0; out < outputs; out++) {
        for (ptrdiff_t in = 0; in < count; in++) {
            indices[out * count + in] = indices_for(out, in, count, width, to_planar);
        }
    }
    for (ptrdiff_t done = 0; done < nbytes; done += VECTOR) {
#pragma GCC unroll 8
        for (ptrdiff_t in = 0; in < count; in++) {
            inputs[in] = to_planar ? load_lanes(src + done * count + 16 * in, 16 * count)
                                   : load(src + done + in * plane_stride);
        }
        for (ptrdiff_t out = 0; out < outputs; out++) {
            vector value = {0};
#pragma GCC unroll 8
            for (ptrdiff_t in = 0; in < count; in++) {
                value |= pick(inputs[in], broadcast((const char *)&indices[out * count + in]));
            }
            if (to_planar) {
                store(dst + done + out * plane_stride, value);
            } else {
                store_lanes(dst + done * count + 16 * out, 16 * count, value);
            }
        }
    }
}

#define SHUFFLE_WITH(channels)                                                    \
    to_planar ? shuffle(dst, src, plane_stride, nbytes, channels, outputs, width, 1) \
              : shuffle(dst, src, plane_stride, nbytes, channels, channels, width, 0)
#endif

/* Does as many of the pixels as it can, and returns how many. To planar, it keeps only the first
 * `outputs` channels, but reads them all. */
static ptrdiff_t shuffle_channels(char *dst, const char *src, ptrdiff_t plane_stride,
                                  ptrdiff_t pixels, ptrdiff_t count, ptrdiff_t outputs,
                                  ptrdiff_t width, int to_planar) {
#ifdef NO_PICK
    return 0;
#else
    ptrdiff_t nbytes = pixels * width / VECTOR * VECTOR;
    if (nbytes < 8 * 16 || count > MAX_CHANNELS) return 0; /* The indices would cost more. */
    switch (count) {
    case 2: SHUFFLE_WITH(2); break;
    case 3: SHUFFLE_WITH(3); break;
    case 4: SHUFFLE_WITH(4); break;
    case 5: SHUFFLE_WITH(5); break;
    case 6: SHUFFLE_WITH(6); break;
    case 7: SHUFFLE_WITH(7); break;
    default: SHUFFLE_WITH(count);
    }
    return nbytes / width;
#endif
}
