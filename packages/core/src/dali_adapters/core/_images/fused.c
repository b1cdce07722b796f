// Crop, resize, pad, mirror, lay out and normalise RGB images in one pass, with AVX2.
//
// Each row of a result is finished while it is in the first-level cache. The arithmetic is
// Pillow's: a filter in fixed point along each axis, with rounding to 8 bits after each.
//
// The bilinear filter has 16-bit weights and always goes down first, which is quickest, and within
// one level of Pillow. The bicubic one overshoots, and what is clipped between the passes depends
// on their order and is amplified by the second; so it keeps Pillow's order and all 22 bits.

#include <stdbool.h>

#ifndef __x86_64__

int usable(void) { return false; }

#else

#include <immintrin.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define AVX2 __attribute__((target("avx2,f16c")))
#define INLINE __attribute__((always_inline)) static inline

enum {
    CHANNELS = 3,
    ALL_BITS = 22,  // Pillow's precision. A sum of levels times weights just fits in 32 bits.
    BLOCK = 8,      // The pixels that are made at once.
    GROUP = 4,      // The taps whose pixels one 16-byte load covers.
    AHEAD = 6,      // The rows of a result by which fetching runs ahead of mixing.
    LINE = 64,      // The bytes of a cache line.
    STEEP = 1024,   // Shrunk by more, even 22-bit weights do not add up to 1, and so may overshoot.
};

// fused.py fills images, cuts and targets, with the same fields.

typedef struct {
    const uint8_t *pixels;
    int64_t height, width;
    int64_t row_stride, pixel_stride, channel_stride;
} Image;

typedef struct {
    double left, top, right, bottom;
} Box;

typedef struct {
    Box box;    // What is resized.
    Box place;  // The whole pixels of the result that it becomes, before mirroring.
    double mirror;
    Box window;  // The whole pixels that the filter may read.
} Cut;

typedef struct {
    int64_t height, width, item_size;
    bool planar, bicubic;
    uint32_t fill;
    float scale[CHANNELS], shift[CHANNELS];
} Target;

// The weights along one axis. Output i mixes `count[i]` inputs, from `first[i]` on.
typedef struct {
    int64_t *first, *count;
    int16_t *weights;  // `stride` for each output, padded with zeros.
    int16_t *rests;    // What each lacks of its 22-bit value; NULL if that does not matter.
    int64_t outputs, stride, widest;
    int bits;
} Filter;

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }

static int64_t parts(int64_t total, int64_t size) { return (total + size - 1) / size; }

// Filters

static double triangle(double x) { return x < 1 ? 1 - x : 0; }

static double cubic(double x) {
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static int32_t fixed(double share, int bits) {
    return (int32_t)(share * (1 << bits) + (share < 0 ? -0.5 : 0.5));
}

// The stretch from `start` to `end` of an axis, and how many pixels it becomes.
typedef struct {
    int64_t inputs, outputs;
    double start, end;
} Axis;

static double step_of(Axis axis) { return (axis.end - axis.start) / axis.outputs; }

// Fill `shares` with the weights of each output, which add up to 1. Gives the largest.
AVX2 static double weigh(Filter *filter, Axis axis, bool bicubic, double *shares) {
    double step = step_of(axis), spread = step > 1 ? step : 1, slope = 1 / spread;
    double radius = bicubic ? 2 * spread : spread, largest = 0;
    for (int64_t i = 0; i < axis.outputs; i++, shares += filter->stride) {
        double centre = axis.start + (i + 0.5) * step, sum = 0;
        int64_t first = most((int64_t)(centre - radius + 0.5), 0);
        int64_t count = least((int64_t)(centre + radius + 0.5), axis.inputs) - first;
        for (int64_t tap = 0; tap < count; tap++) {
            double distance = __builtin_fabs((first + tap - (centre - 0.5)) * slope);
            shares[tap] = bicubic ? cubic(distance) : triangle(distance);
            sum += shares[tap];
        }
        for (int64_t tap = 0; tap < count; tap++) {
            shares[tap] /= sum;
            largest = shares[tap] > largest ? shares[tap] : largest;
        }
        filter->first[i] = first;
        filter->count[i] = count;
        filter->widest = most(filter->widest, count);
    }
    return largest;
}

// False if memory is short. The filter must be freed either way.
AVX2 static bool make_filter(Filter *filter, Axis axis, bool bicubic, bool exact) {
    int64_t stride = (bicubic ? 4 : 2) * ((int64_t)step_of(axis) + 1) + 2 + GROUP;
    *filter = (Filter){
        .first = malloc(axis.outputs * sizeof(int64_t)),
        .count = malloc(axis.outputs * sizeof(int64_t)),
        .weights = calloc(axis.outputs * stride * (exact ? 2 : 1), sizeof(int16_t)),
        .outputs = axis.outputs,
        .stride = stride,
    };
    double *shares = malloc(axis.outputs * stride * sizeof(double));
    bool allocated = filter->first && filter->count && filter->weights && shares;
    if (allocated) {
        double largest = weigh(filter, axis, bicubic, shares);
        if (!bicubic) {  // A bound instead, so that a part of a result has the bits of the whole.
            largest = step_of(axis) > 2 ? 2 / step_of(axis) : 1;
        }
        while (filter->bits < ALL_BITS && fixed(largest, filter->bits + 1) <= INT16_MAX) {
            filter->bits++;
        }
        filter->rests = exact ? filter->weights + axis.outputs * stride : NULL;
        for (int64_t i = 0; i < axis.outputs; i++) {
            for (int64_t at = i * stride; at < i * stride + filter->count[i]; at++) {
                int32_t weight = fixed(shares[at], filter->bits);
                filter->weights[at] = (int16_t)weight;
                if (exact) {
                    int32_t widened = weight * (1 << (ALL_BITS - filter->bits));
                    filter->rests[at] = (int16_t)(fixed(shares[at], ALL_BITS) - widened);
                }
            }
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

// Thirty-two sums in fixed point, as levels of 0 to 255. `rests` counts only if `exact`.
AVX2 INLINE __m256i levels(const __m256i sums[4], const __m256i rests[4], int bits, bool exact) {
    __m256i widen = _mm256_set1_epi32(ALL_BITS - bits);
    __m256i narrow = _mm256_set1_epi32(exact ? ALL_BITS : bits);
    __m256i whole[4];
    for (int i = 0; i < 4; i++) {
        __m256i sum =
            exact ? _mm256_add_epi32(_mm256_sllv_epi32(sums[i], widen), rests[i]) : sums[i];
        whole[i] = _mm256_srav_epi32(sum, narrow);
    }
    return _mm256_packus_epi16(_mm256_packs_epi32(whole[0], whole[1]),
                               _mm256_packs_epi32(whole[2], whole[3]));
}

// Down

// Rows of `length` bytes, which is at least 32.
typedef struct {
    const uint8_t *top;
    int64_t stride, length;
} Rows;

// Mix `count` of the rows into row y. Meanwhile, fetch those of a later one: the hardware does not
// foresee so many short runs.
AVX2 INLINE void mix_rows_as(Rows rows, const Filter *filter, int64_t y, uint8_t *restrict row,
                             int64_t count, bool exact) {
    const uint8_t *top = rows.top + filter->first[y] * rows.stride;
    int64_t ahead = filter->first[least(y + AHEAD, filter->outputs - 1)];
    const char *later = (const char *)rows.top + ahead * rows.stride;
    const int16_t *weights = filter->weights + y * filter->stride;
    const int16_t *rest = exact ? filter->rests + y * filter->stride : NULL;
    int bits = filter->bits;
    __m256i zero = _mm256_setzero_si256(), half = _mm256_set1_epi32(1 << (bits - 1));
    for (int64_t at = 0; at < rows.length; at += 32) {
        int64_t x = least(at, rows.length - 32);
        __m256i sums[4] = {half, half, half, half}, rests[4] = {zero, zero, zero, zero};
        for (int64_t tap = 0; tap < count; tap += 2) {
            _mm_prefetch(later + tap / 2 * rows.stride + x, _MM_HINT_T1);
            const uint8_t *below = top + least(tap + 1, count - 1) * rows.stride;
            __m256i upper = _mm256_loadu_si256((const void *)(top + tap * rows.stride + x));
            __m256i lower = _mm256_loadu_si256((const void *)(below + x));
            __m256i low = _mm256_unpacklo_epi8(upper, lower);
            __m256i high = _mm256_unpackhi_epi8(upper, lower);
            __m256i wide[4] = {_mm256_unpacklo_epi8(low, zero), _mm256_unpackhi_epi8(low, zero),
                               _mm256_unpacklo_epi8(high, zero), _mm256_unpackhi_epi8(high, zero)};
            __m256i both = _mm256_set1_epi32(pair(weights + tap));
            __m256i both_rests = exact ? _mm256_set1_epi32(pair(rest + tap)) : zero;
            for (int i = 0; i < 4; i++) {
                sums[i] = _mm256_add_epi32(sums[i], _mm256_madd_epi16(wide[i], both));
                if (exact) {
                    rests[i] = _mm256_add_epi32(rests[i], _mm256_madd_epi16(wide[i], both_rests));
                }
            }
        }
        _mm256_storeu_si256((void *)(row + x), levels(sums, rests, bits, exact));
    }
}

// The commonest counts have loops of their own, which keep the weights in registers.
AVX2 static void mix_rows(Rows rows, const Filter *filter, int64_t y, uint8_t *row) {
    int64_t count = filter->count[y];
    if (filter->rests) {
        mix_rows_as(rows, filter, y, row, count, true);
    } else if (count == 2) {
        mix_rows_as(rows, filter, y, row, 2, false);
    } else if (count == 3) {
        mix_rows_as(rows, filter, y, row, 3, false);
    } else {
        mix_rows_as(rows, filter, y, row, count, false);
    }
}

// Across

// One group of taps for one block. A vector's two halves serve pixels i and i + 4 of the block.
typedef struct {
    int64_t offsets[BLOCK];
    int32_t weights[BLOCK / 2][GROUP / 2][8];
} Taps;

static int64_t taps_in(const Filter *filter) {
    return parts(filter->outputs, BLOCK) * parts(filter->widest, GROUP);
}

// The filter's weights or rests, in the order in which `mix_pixels` reads them. This mirrors.
AVX2 static void arrange(const Filter *filter, const int16_t *all, bool mirror, Taps *taps) {
    int64_t groups = parts(filter->widest, GROUP);
    for (int64_t x = 0; x < filter->outputs; x++) {
        int64_t source = mirror ? filter->outputs - 1 - x : x, i = x % BLOCK;
        for (int64_t group = 0; group < groups; group++) {
            Taps *these = taps + x / BLOCK * groups + group;
            const int16_t *weights = all + source * filter->stride + group * GROUP;
            these->offsets[i] = (filter->first[source] + group * GROUP) * CHANNELS;
            for (int lane = 0; lane < 4; lane++) {
                these->weights[i % 4][0][i / 4 * 4 + lane] = pair(weights);
                these->weights[i % 4][1][i / 4 * 4 + lane] = pair(weights + 2);
            }
        }
    }
}

AVX2 INLINE __m256i add_weighted(__m256i sum, __m256i wide, const int32_t *weights) {
    return _mm256_add_epi32(sum,
                            _mm256_madd_epi16(wide, _mm256_loadu_si256((const void *)weights)));
}

// Write two blocks as a line of floats in each plane. These stores pass the caches by, which a
// batch outgrows, so no line is read first. They are slow unless they fill one line after another.
AVX2 INLINE void stream(const __m256i blocks[2], Target target, float *line) {
    __m256i reds = _mm256_setr_epi32(0, 4, 8, 12, 0, 4, 8, 12);
    for (int channel = 0; channel < CHANNELS; channel++, line += target.height * target.width) {
        __m256i pick = _mm256_or_si256(reds, _mm256_set1_epi32(~0xFF | channel));
        for (int i = 0; i < 2; i++) {
            __m256 level = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(blocks[i], pick));
            _mm256_stream_ps(line + i * BLOCK,
                             level * target.scale[channel] + target.shift[channel]);
        }
    }
}

// Mix the pixels of `row` into whole blocks at `out`, with red in the lowest of four bytes. With a
// `target`, `out` is a row of the result itself, which is written while later blocks are mixed.
AVX2 INLINE void mix_pixels_as(const uint8_t *row, const Filter *filter, const Taps *taps,
                               const Target *restrict target, void *restrict out, int64_t groups,
                               int pairs, bool exact) {
    // Each picks two pixels, and widens them to red, red, green, green, blue, blue, 0, 0.
    __m256i picks[2] = {
        _mm256_broadcastsi128_si256(
            _mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1)),
        _mm256_broadcastsi128_si256(
            _mm_setr_epi8(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1)),
    };
    int64_t width = filter->outputs, to_rests = taps_in(filter);
    int bits = filter->bits;
    __m256i zero = _mm256_setzero_si256(), half = _mm256_set1_epi32(1 << (bits - 1));
    __m256i previous = zero;
    for (int64_t x = 0; x < width; x += BLOCK) {
        __m256i sums[4] = {half, half, half, half}, rests[4] = {zero, zero, zero, zero};
        for (int64_t group = 0; group < groups; group++, taps++) {
            for (int i = 0; i < 4; i++) {
                __m256i bytes = _mm256_loadu2_m128i((const void *)(row + taps->offsets[i + 4]),
                                                    (const void *)(row + taps->offsets[i]));
                for (int two = 0; two < pairs; two++) {
                    __m256i wide = _mm256_shuffle_epi8(bytes, picks[two]);
                    sums[i] = add_weighted(sums[i], wide, taps->weights[i][two]);
                    if (exact) {
                        rests[i] = add_weighted(rests[i], wide, taps[to_rests].weights[i][two]);
                    }
                }
            }
        }
        __m256i block = levels(sums, rests, bits, exact);
        if (!target) {
            _mm256_storeu_si256((void *)((uint32_t *)out + x), block);
        } else if (x & BLOCK) {
            stream((__m256i[]){previous, block}, *target, (float *)out + x - BLOCK);
        }
        previous = block;
    }
}

AVX2 static void mix_pixels(const uint8_t *row, const Filter *filter, const Taps *taps,
                            const Target *restrict target, void *restrict out) {
    int64_t groups = parts(filter->widest, GROUP);
    if (filter->rests) {
        mix_pixels_as(row, filter, taps, target, out, groups, 2, true);
    } else if (filter->widest <= 2) {  // It enlarges.
        mix_pixels_as(row, filter, taps, target, out, 1, 1, false);
    } else if (groups == 1) {
        mix_pixels_as(row, filter, taps, target, out, 1, 2, false);
    } else {
        mix_pixels_as(row, filter, taps, target, out, groups, 2, false);
    }
}

// Out

// Inlined, so that the compiler vectorises each layout and type with its own constants.
AVX2 INLINE void store_as(const uint32_t *restrict pixels, Target target, int64_t step,
                          int64_t plane, bool floats, void *restrict out) {
    for (int64_t x = 0; x < target.width; x++) {
        for (int channel = 0; channel < CHANNELS; channel++) {
            int32_t level = pixels[x] >> 8 * channel & 255;
            int64_t at = x * step + channel * plane;
            if (floats) {
                ((float *)out)[at] = level * target.scale[channel] + target.shift[channel];
            } else {
                ((uint8_t *)out)[at] = (uint8_t)level;
            }
        }
    }
}

AVX2 static void store(const uint32_t *pixels, const Target *target, int64_t plane, void *out) {
    if (target->planar) {
        store_as(pixels, *target, 1, plane, target->item_size > 1, out);
    } else {
        store_as(pixels, *target, CHANNELS, 1, target->item_size > 1, out);
    }
}

AVX2 static void halve(const float *floats, int64_t count, uint16_t *halves) {
    int64_t at = 0;
    for (; at + 8 <= count; at += 8) {
        __m128i eight = _mm256_cvtps_ph(_mm256_loadu_ps(floats + at), _MM_FROUND_TO_NEAREST_INT);
        _mm_storeu_si128((void *)(halves + at), eight);
    }
    for (; at < count; at++) {
        halves[at] = _cvtss_sh(floats[at], _MM_FROUND_TO_NEAREST_INT);
    }
}

// Write row y of a result. Float16 goes by way of `floats`.
AVX2 static void store_row(const uint32_t *pixels, Target target, int64_t y, float *floats,
                           uint8_t *out) {
    int64_t plane = target.height * target.width;
    int64_t run = target.planar ? target.width : target.width * CHANNELS;
    out += y * run * target.item_size;
    if (target.item_size != sizeof(uint16_t)) {
        store(pixels, &target, plane, out);
        return;
    }
    store(pixels, &target, target.width, floats);
    for (int i = 0; i < (target.planar ? CHANNELS : 1); i++) {
        halve(floats + i * run, run, (uint16_t *)out + i * plane);
    }
}

// One image

// Row y as dense RGB.
static void gather(Image image, int64_t y, uint8_t *row) {
    const uint8_t *from = image.pixels + y * image.row_stride;
    if (image.pixel_stride == CHANNELS && image.channel_stride == 1) {
        memcpy(row, from, image.width * CHANNELS);
        return;
    }
    for (int64_t x = 0; x < image.width; x++, from += image.pixel_stride) {
        for (int channel = 0; channel < CHANNELS; channel++) {
            *row++ = from[channel * image.channel_stride];
        }
    }
}

static void paint(uint32_t *pixels, int64_t start, int64_t end, uint32_t colour) {
    for (int64_t x = start; x < end; x++) {
        pixels[x] = colour;
    }
}

// False if memory is short.
AVX2 static bool resample_one(Image image, Cut cut, Target target, uint8_t *out) {
    Box window = cut.window, box = cut.box, place = cut.place;
    image.pixels += (int64_t)window.top * image.row_stride;
    image.pixels += (int64_t)window.left * image.pixel_stride;
    image.height = (int64_t)window.bottom - (int64_t)window.top;
    image.width = (int64_t)window.right - (int64_t)window.left;
    int64_t top = (int64_t)place.top, height = (int64_t)place.bottom - top;
    int64_t width = (int64_t)place.right - (int64_t)place.left;
    int64_t left = cut.mirror ? target.width - (int64_t)place.right : (int64_t)place.left;
    Axis vertical = {image.height, height, box.top - window.top, box.bottom - window.top};
    Axis horizontal = {image.width, width, box.left - window.left, box.right - window.left};

    bool exact = target.bicubic || step_of(vertical) > STEEP || step_of(horizontal) > STEEP;
    bool down_first = !exact || image.height - height > 2 * most(image.width - width, 0);
    bool streams = down_first && target.planar && target.item_size == sizeof(float) &&
                   width == target.width && width % (2 * BLOCK) == 0 && (uintptr_t)out % LINE == 0;
    Filter down = {0}, across = {0};
    bool ready = make_filter(&down, vertical, target.bicubic, exact);
    ready = ready && make_filter(&across, horizontal, target.bicubic, exact);

    // The pass down reads the image itself if it can; else a dense copy, or the pass across.
    Rows rows = {image.pixels, image.row_stride, image.width * CHANNELS};
    bool dense = image.pixel_stride == CHANNELS && image.channel_stride == 1;
    uint8_t *between = NULL;
    if (!down_first || !dense || rows.length < 32) {
        rows.length = down_first ? most(rows.length, 32) : parts(width, BLOCK) * 32;
        rows.stride = rows.length;
        rows.top = between =
            down_first ? calloc(image.height, rows.length) : malloc(image.height * rows.length);
    }
    // Loads reach past the last pixel of the row, with weights of zero.
    uint8_t *row = calloc((image.width + across.stride) * CHANNELS + sizeof(__m256i), 1);
    Taps *taps = calloc(taps_in(&across) * (exact ? 2 : 1), sizeof(Taps));
    uint32_t *pixels = malloc((target.width + BLOCK) * sizeof(uint32_t));
    float *floats = malloc(target.width * CHANNELS * sizeof(float));
    ready = ready && rows.top && row && taps && pixels && floats;
    if (ready) {
        arrange(&across, across.weights, cut.mirror, taps);
        if (exact) {
            arrange(&across, across.rests, cut.mirror, taps + taps_in(&across));
        }
        for (int64_t y = 0; between && y < image.height; y++) {
            gather(image, y, down_first ? between + y * rows.stride : row);
            if (!down_first) {
                mix_pixels(row, &across, taps, NULL, between + y * rows.stride);
            }
        }
        paint(pixels, 0, left, target.fill);
        for (int64_t y = 0; y < target.height; y++) {
            bool inside = top <= y && y < top + height;
            if (inside) {
                mix_rows(rows, &down, y - top, down_first ? row : (uint8_t *)(pixels + left));
            }
            if (inside && streams) {
                mix_pixels(row, &across, taps, &target, (float *)out + y * width);
                continue;
            }
            if (inside && down_first) {
                mix_pixels(row, &across, taps, NULL, pixels + left);
            }
            paint(pixels, inside ? left + width : left, target.width, target.fill);
            store_row(pixels, target, y, floats, out);
        }
    }
    _mm_sfence();  // Only then are streamed stores sure to be seen by other threads.
    free_filter(&down);
    free_filter(&across);
    free(between);
    free(row);
    free(taps);
    free(pixels);
    free(floats);
    return ready;
}

// Whether `inner` has an area and lies within `outer`. Not so if any number is NaN.
static bool within(Box inner, Box outer) {
    return outer.left <= inner.left && inner.left < inner.right && inner.right <= outer.right &&
           outer.top <= inner.top && inner.top < inner.bottom && inner.bottom <= outer.bottom;
}

static bool whole_pixels_within(Box box, int64_t height, int64_t width) {
    return within(box, (Box){0, 0, width, height}) && box.left == (int64_t)box.left &&
           box.top == (int64_t)box.top && box.right == (int64_t)box.right &&
           box.bottom == (int64_t)box.bottom;
}

// The interface

enum { DONE, NO_MEMORY, BAD_CUT };

int usable(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c"); }

// Fill `count` results, which lie one after another at `out`.
int resample(int64_t count, const Image *images, const Cut *cuts, const Target *target,
             uint8_t *out) {
    int64_t size = target->height * target->width * CHANNELS * target->item_size;
    for (int64_t i = 0; i < count; i++) {
        if (!whole_pixels_within(cuts[i].window, images[i].height, images[i].width) ||
            !whole_pixels_within(cuts[i].place, target->height, target->width) ||
            !within(cuts[i].box, cuts[i].window)) {
            return BAD_CUT;
        }
        if (!resample_one(images[i], cuts[i], *target, out + i * size)) {
            return NO_MEMORY;
        }
    }
    return DONE;
}

// The same for plain bilinear pixels, each result of which ends where its place does.
int resize(int64_t count, const Image *images, const Cut *cuts, uint8_t *out) {
    int status = DONE;
    for (int64_t i = 0; i < count && status == DONE; i++) {
        Box place = cuts[i].place;
        Target target = {(int64_t)place.bottom, (int64_t)place.right, .item_size = 1};
        status = resample(1, images + i, cuts + i, &target, out);
        out += target.height * target.width * CHANNELS;
    }
    return status;
}

#endif
