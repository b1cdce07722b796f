// Resize, mirror, lay out and normalise an RGB image in one pass, with AVX2.
//
// Each row of the result is finished while it is in the first-level cache. The arithmetic is that
// of portable.py, to the bit: a triangle filter in 16-bit fixed point, first down and then across,
// with rounding to 8 bits after each.

#include <immintrin.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define AVX2 __attribute__((target("avx2")))

enum {
    CHANNELS = 3,
    MOST_BITS = 21,  // A sum of levels times weights must fit in 32 bits.
    BLOCK = 8,       // The pixels that are made at once.
    GROUP = 4,       // The taps whose pixels one 16-byte load covers.
};

// What to make of each image. `_Target` in fused.py has the same fields.
typedef struct {
    int64_t height, width;
    bool planar, floats;
    float scale[CHANNELS], shift[CHANNELS];
} Target;

// The weights along one axis. Output i mixes `count[i]` inputs, from `first[i]` on.
typedef struct {
    int64_t *first, *count;
    int16_t *weights;  // `stride` for each output, padded with zeros.
    int64_t stride, widest;
    int bits;
} Filter;

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }

static int64_t parts(int64_t total, int64_t size) { return (total + size - 1) / size; }

// Fill `shares` with the weights of output i, which add up to 1. Gives the largest.
static double weigh(Filter *filter, int64_t i, int64_t inputs, double step, double *shares) {
    double radius = step > 1 ? step : 1, slope = 1 / radius, centre = (i + 0.5) * step;
    int64_t first = most((int64_t)(centre - radius), 0);
    int64_t count = least((int64_t)(centre + radius) + 1, inputs) - first;
    double sum = 0, largest = 0;
    for (int64_t tap = 0; tap < count; tap++) {
        double distance = __builtin_fabs((first + tap - (centre - 0.5)) * slope);
        shares[tap] = distance < 1 ? 1 - distance : 0;
        sum += shares[tap];
    }
    for (int64_t tap = 0; tap < count; tap++) {
        shares[tap] /= sum;
        largest = shares[tap] > largest ? shares[tap] : largest;
    }
    filter->first[i] = first;
    filter->count[i] = count;
    return largest;
}

// Store the weights of output i in fixed point, without the zeros at either end.
static void quantise(Filter *filter, int64_t i, const double *shares) {
    int16_t *weights = filter->weights + i * filter->stride;
    int64_t taps = filter->count[i], kept = 0, count = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
        int16_t weight = (int16_t)(shares[tap] * (1 << filter->bits) + 0.5);
        if (weight || kept || tap == taps - 1) {
            weights[kept++] = weight;
            count = weight ? kept : count;
        } else {
            filter->first[i]++;
        }
    }
    filter->count[i] = count;
    filter->widest = most(filter->widest, count);
}

// False if memory is short. The filter must be freed either way.
static bool make_filter(Filter *filter, int64_t inputs, int64_t outputs) {
    int64_t stride = 2 * parts(inputs, outputs) + 2 + GROUP;
    *filter = (Filter){
        .first = malloc(outputs * sizeof(int64_t)),
        .count = malloc(outputs * sizeof(int64_t)),
        .weights = calloc(outputs * stride, sizeof(int16_t)),
        .stride = stride,
        .widest = 1,
    };
    double *shares = malloc(outputs * stride * sizeof(double));
    bool allocated = filter->first && filter->count && filter->weights && shares;
    if (allocated) {
        double largest = 0;
        for (int64_t i = 0; i < outputs; i++) {
            double share = weigh(filter, i, inputs, (double)inputs / outputs, shares + i * stride);
            largest = share > largest ? share : largest;
        }
        while (filter->bits < MOST_BITS && largest * (2 << filter->bits) + 0.5 < INT16_MAX + 1) {
            filter->bits++;
        }
        for (int64_t i = 0; i < outputs; i++) {
            quantise(filter, i, shares + i * stride);
        }
    }
    free(shares);
    return allocated;
}

static void free_filter(Filter *filter) {
    free(filter->first);
    free(filter->count);
    free(filter->weights);
}

// Two neighbouring weights, as `_mm256_madd_epi16` takes them.
static int32_t pair(const int16_t *weights) {
    int32_t both;
    memcpy(&both, weights, sizeof both);
    return both;
}

// Thirty-two sums in fixed point, as levels of 0 to 255.
AVX2 static __m256i levels(const __m256i sums[4], int bits) {
    __m128i by = _mm_cvtsi32_si128(bits);
    return _mm256_packus_epi16(
        _mm256_packs_epi32(_mm256_sra_epi32(sums[0], by), _mm256_sra_epi32(sums[1], by)),
        _mm256_packs_epi32(_mm256_sra_epi32(sums[2], by), _mm256_sra_epi32(sums[3], by)));
}

// Down

// Mix the rows of `image`, of `length` bytes each, into row y. Meanwhile, fetch the rows before
// row `ahead` that it does not read: the hardware does not foresee so many short runs.
AVX2 static void mix_rows(const uint8_t *image, int64_t length, const Filter *filter, int64_t y,
                          int64_t ahead, uint8_t *row) {
    const uint8_t *top = image + filter->first[y] * length;
    const int16_t *weights = filter->weights + y * filter->stride;
    int64_t count = filter->count[y], fetched = ahead - filter->first[y];
    int bits = filter->bits, half = 1 << (bits - 1);
    if (length < 32) {
        for (int64_t x = 0; x < length; x++) {
            int32_t sum = half;
            for (int64_t tap = 0; tap < count; tap++) {
                sum += top[tap * length + x] * weights[tap];
            }
            row[x] = (uint8_t)least(sum >> bits, 255);
        }
        return;
    }
    __m256i zero = _mm256_setzero_si256(), start = _mm256_set1_epi32(half);
    for (int64_t at = 0; at < length; at += 32) {
        int64_t x = least(at, length - 32);
        for (int64_t tap = count; tap < fetched; tap++) {
            _mm_prefetch((const char *)top + tap * length + x, _MM_HINT_T1);
        }
        __m256i sums[4] = {start, start, start, start};
        for (int64_t tap = 0; tap < count; tap += 2) {
            __m256i both = _mm256_set1_epi32(pair(weights + tap));
            __m256i upper = _mm256_loadu_si256((const void *)(top + tap * length + x));
            __m256i lower =
                _mm256_loadu_si256((const void *)(top + least(tap + 1, count - 1) * length + x));
            __m256i low = _mm256_unpacklo_epi8(upper, lower);
            __m256i high = _mm256_unpackhi_epi8(upper, lower);
            __m256i wide[4] = {_mm256_unpacklo_epi8(low, zero), _mm256_unpackhi_epi8(low, zero),
                               _mm256_unpacklo_epi8(high, zero), _mm256_unpackhi_epi8(high, zero)};
            for (int i = 0; i < 4; i++) {
                sums[i] = _mm256_add_epi32(sums[i], _mm256_madd_epi16(wide[i], both));
            }
        }
        _mm256_storeu_si256((void *)(row + x), levels(sums, bits));
    }
}

// Across

// One group of taps for one block. A vector's two halves serve pixels i and i + 4 of the block.
typedef struct {
    int64_t offsets[BLOCK];
    int32_t weights[BLOCK / 2][GROUP / 2][8];
} Taps;

// The filter across, in the order in which `mix_pixels` reads it. Mirroring is done here.
static void arrange(const Filter *filter, int64_t width, bool mirror, Taps *taps) {
    int64_t groups = parts(filter->widest, GROUP);
    for (int64_t x = 0; x < width; x++) {
        int64_t source = mirror ? width - 1 - x : x, i = x % BLOCK;
        for (int64_t group = 0; group < groups; group++) {
            Taps *these = taps + x / BLOCK * groups + group;
            const int16_t *weights = filter->weights + source * filter->stride + group * GROUP;
            these->offsets[i] = (filter->first[source] + group * GROUP) * CHANNELS;
            for (int lane = 0; lane < 4; lane++) {
                these->weights[i % 4][0][i / 4 * 4 + lane] = pair(weights);
                these->weights[i % 4][1][i / 4 * 4 + lane] = pair(weights + 2);
            }
        }
    }
}

// Mix the pixels of `row` into whole blocks of `pixels`, which have red in their lowest byte.
AVX2 static void mix_pixels(const uint8_t *row, const Filter *filter, const Taps *taps,
                            int64_t width, uint32_t *pixels) {
    // Each picks two pixels, and widens them to red, red, green, green, blue, blue, 0, 0.
    __m256i picks[2] = {
        _mm256_broadcastsi128_si256(
            _mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1)),
        _mm256_broadcastsi128_si256(
            _mm_setr_epi8(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1)),
    };
    int64_t groups = parts(filter->widest, GROUP);
    int bits = filter->bits;
    __m256i start = _mm256_set1_epi32(1 << (bits - 1));
    for (int64_t x = 0; x < width; x += BLOCK) {
        __m256i sums[4] = {start, start, start, start};
        for (int64_t group = 0; group < groups; group++, taps++) {
            for (int i = 0; i < 4; i++) {
                __m256i bytes = _mm256_loadu2_m128i((const void *)(row + taps->offsets[i + 4]),
                                                    (const void *)(row + taps->offsets[i]));
                for (int two = 0; two < 2; two++) {
                    __m256i weights = _mm256_loadu_si256((const void *)taps->weights[i][two]);
                    __m256i wide = _mm256_shuffle_epi8(bytes, picks[two]);
                    sums[i] = _mm256_add_epi32(sums[i], _mm256_madd_epi16(wide, weights));
                }
            }
        }
        _mm256_storeu_si256((void *)(pixels + x), levels(sums, bits));
    }
}

// Out

// Inlined, so that the compiler vectorises each layout with its own constant `step`.
AVX2 __attribute__((always_inline)) static inline void store(const uint32_t *restrict pixels,
                                                             Target target, int64_t start,
                                                             int64_t step, int64_t plane,
                                                             void *restrict out) {
    for (int64_t x = 0; x < target.width; x++) {
        for (int channel = 0; channel < CHANNELS; channel++) {
            int32_t level = pixels[x] >> 8 * channel & 255;
            int64_t at = start + x * step + channel * plane;
            if (target.floats) {
                ((float *)out)[at] = level * target.scale[channel] + target.shift[channel];
            } else {
                ((uint8_t *)out)[at] = (uint8_t)level;
            }
        }
    }
}

AVX2 static void store_row(const uint32_t *pixels, Target target, int64_t y, void *out) {
    if (target.planar) {
        store(pixels, target, y * target.width, 1, target.height * target.width, out);
    } else {
        store(pixels, target, y * target.width * CHANNELS, CHANNELS, 1, out);
    }
}

// Fill `out` from a dense HWC image that is not empty. False if memory is short.
bool resample(const uint8_t *image, int64_t height, int64_t width, bool mirror,
              const Target *target, void *out) {
    Filter down = {0}, across = {0};
    bool ready = make_filter(&down, height, target->height);
    ready = ready && make_filter(&across, width, target->width);
    int64_t blocks = parts(target->width, BLOCK);
    // Loads reach past the last pixel of the row, with weights of zero.
    uint8_t *row = calloc((width + across.stride) * CHANNELS + sizeof(__m128i), 1);
    Taps *taps = calloc(blocks * parts(across.widest, GROUP), sizeof(Taps));
    uint32_t *pixels = malloc(blocks * BLOCK * sizeof(uint32_t));
    ready = ready && row && taps && pixels;
    if (ready) {
        arrange(&across, target->width, mirror, taps);
        for (int64_t y = 0; y < target->height; y++) {
            int64_t next = least(y + 1, target->height - 1);
            mix_rows(image, width * CHANNELS, &down, y, down.first[next] + down.count[next], row);
            mix_pixels(row, &across, taps, target->width, pixels);
            store_row(pixels, *target, y, out);
        }
    }
    free_filter(&down);
    free_filter(&across);
    free(row);
    free(taps);
    free(pixels);
    return ready;
}
