/* Filters along lines of doubles, with the roundings that `scipy.ndimage` makes.
 *
 * The lines are interleaved, `lanes` of them, so the same code serves any axis of an array. Each
 * has `size - 1` more items than results. A result replaces the first item of its window. */

typedef double doubles __attribute__((vector_size(VECTOR), aligned(8)));

/* `abreast` sums are under way at once, since each has to add its terms in turn. */
#define CORRELATE(Type, abreast)                                                             \
    for (; done + abreast * sizeof(Type) / 8 <= count; done += abreast * sizeof(Type) / 8) { \
        Type sums[abreast];                                                                  \
        for (size_t i = 0; i < abreast; i++) {                                               \
            sums[i] = ((Type *)(items + done + first * lanes))[i] * weights[first];          \
        }                                                                                    \
        for (size_t tap = 0; tap < first; tap++) {                                           \
            const Type *near = (Type *)(items + done + tap * lanes);                         \
            const Type *far = (Type *)(items + done + (size - 1 - tap) * lanes);             \
            for (size_t i = 0; i < abreast; i++) {                                           \
                Type pair = parity > 0 ? near[i] + far[i] : near[i] - far[i];                \
                sums[i] += (parity != 0 ? pair : near[i]) * weights[tap];                    \
            }                                                                                \
        }                                                                                    \
        for (size_t i = 0; i < abreast; i++) ((Type *)(items + done))[i] = sums[i];          \
    }

INLINE void correlate_with(double *items, size_t count, size_t lanes,
                           const double *restrict weights, size_t size, int parity) {
    const size_t first = parity != 0 ? size / 2 : size - 1;
    size_t done = 0;
    CORRELATE(doubles, 4)
    CORRELATE(doubles, 1)
    CORRELATE(double, 1)
}

static void correlate(double *items, size_t length, size_t lanes, const double *weights,
                      size_t size, int parity) {
    if (parity > 0) return correlate_with(items, length * lanes, lanes, weights, size, 1);
    if (parity < 0) return correlate_with(items, length * lanes, lanes, weights, size, -1);
    correlate_with(items, length * lanes, lanes, weights, size, 0);
}

/* A window's sum comes from the last one's, by the difference of the two items that change. */
#define SLIDE(Type)                                                           \
    for (; lane + sizeof(Type) / 8 <= lanes; lane += sizeof(Type) / 8) {      \
        Type sum = (Type){0};                                                 \
        double *line = items + lane;                                          \
        for (size_t i = 0; i < size; i++) sum += *(Type *)(line + i * lanes); \
        for (size_t i = 1; i < length; i++, line += lanes) {                  \
            Type change = *(Type *)(line + size * lanes) - *(Type *)line;     \
            *(Type *)line = sum;                                              \
            sum += change;                                                    \
        }                                                                     \
        *(Type *)line = sum;                                                  \
    }

static void moving_mean(double *items, size_t length, size_t lanes, size_t size) {
    size_t lane = 0;
    SLIDE(doubles)
    SLIDE(double)
    for (size_t i = 0; i < length * lanes; i++) items[i] /= (double)size;
}
