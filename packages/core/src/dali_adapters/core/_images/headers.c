// Vet a chunk of JPEG files by their headers. headers.py states the rule, and has a twin of this.

#define _GNU_SOURCE
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/types.h>

// From Python's stable ABI, so one build serves every version and needs none of its headers.
typedef struct PyObject PyObject;
PyObject *PyList_GetItem(PyObject *list, ssize_t index);
char *PyBytes_AsString(PyObject *bytes);
ssize_t PyBytes_Size(PyObject *bytes);

enum {
    BASELINE = 0xC0,
    PROGRESSIVE = 0xC2,
    RESTART = 0xD0,
    END = 0xD9,
    SCAN = 0xDA,
    METADATA = 0xE1,
    ADOBE = 0xEE
};
enum { ORIENTATION_TAG = 0x0112, SHORT = 3, ENTRY_BYTES = 12 };
enum { AHEAD = 2, USUAL_HEADER = 704, CACHE_LINE = 64 };

typedef struct {
    int32_t width, height, orientation;
} Header;

static uint32_t number(const uint8_t *at, int bytes, bool big_endian) {
    uint32_t value = 0;
    for (int i = 0; i < bytes; i++)
        value = value << 8 | at[big_endian ? i : bytes - 1 - i];
    return value;
}

// Pillow gives up at a value that lies outside the block, and so misses the entries after it.
static bool lies_outside(const uint8_t *entry, bool big, int64_t size) {
    static const int widths[] = {0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8};
    uint32_t type = number(entry + 2, 2, big);
    int64_t length = type < sizeof widths / sizeof *widths ? widths[type] : 0;
    length *= number(entry + 4, 4, big);
    return length > 4 && number(entry + 8, 4, big) + length > size;
}

// From 1 to 8; or 0 if the block is irregular, as decoders then disagree.
static int exif_orientation(const uint8_t *tiff, int64_t size) {
    if (size < 8 || (memcmp(tiff, "MM\0*", 4) && memcmp(tiff, "II*\0", 4)))
        return 0;
    bool big = tiff[0] == 'M';
    int64_t at = (int64_t)number(tiff + 4, 4, big) + 2;
    if (at > size)
        return 0;
    int64_t end = at + ENTRY_BYTES * number(tiff + at - 2, 2, big);
    if (end > size)
        return 0;
    int found = 0;
    for (; at < end; at += ENTRY_BYTES) {
        const uint8_t *entry = tiff + at;
        if (lies_outside(entry, big, size))
            return 0;
        if (number(entry, 2, big) != ORIENTATION_TAG)
            continue;
        if (found || number(entry + 2, 2, big) != SHORT || number(entry + 4, 4, big) != 1)
            return 0;
        found = number(entry + 8, 2, big);
        if (found < 1 || found > 8)
            return 0;
    }
    return found ? found : 1;
}

static bool is_ordinary_frame(const uint8_t *body, int64_t length) {
    if (length < 9 || body[0] != 8 || length != 6 + 3 * body[5])
        return false;
    const uint8_t *luma = body + 6, *blue = body + 9, *red = body + 12;
    if (luma[0] != 1 || !memchr("\x11\x21\x12\x22\x41", luma[1], 5))
        return false;
    return body[5] == 1 ||
           (body[5] == 3 && !memcmp(blue, "\2\x11", 2) && !memcmp(red, "\3\x11", 2));
}

static bool is_turned_in_xmp(const uint8_t *at, const uint8_t *end) {
    static const char name[] = "tiff:Orientation";
    while ((at = memmem(at, end - at, name, sizeof name - 1))) {
        at += sizeof name - 1;
        int gap = end - at > 1 && at[0] == '>' ? 1 : end - at > 2 && !memcmp(at, "=\"", 2) ? 2 : 0;
        if (gap && at[gap] >= '2' && at[gap] <= '8')
            return true;
    }
    return false;
}

static bool has_end(const uint8_t *start, const uint8_t *end) {
    while ((end = memrchr(start + 1, END, end - start - 1)))
        if (end[-1] == 0xFF)
            return true;
    return false;
}

static Header header_of(const uint8_t *data, int64_t size) {
    const Header none = {0};
    Header found = {.orientation = 1};
    bool has_exif = false, is_gray = false, is_ycbcr = true;
    if (size < 2 || memcmp(data, "\xFF\xD8", 2))
        return none;
    for (int64_t at = 2; at + 4 <= size && data[at] == 0xFF;) {
        const uint8_t marker = data[at + 1], *body = data + at + 4;
        int64_t length = (int64_t)number(data + at + 2, 2, true) - 2;
        at += 4 + length;
        if (length < 0 || at >= size || marker < BASELINE || (marker >= RESTART && marker <= END))
            return none;
        if (marker == SCAN) {
            bool is_known = found.width && (is_gray || is_ycbcr);
            return is_known && has_end(data + at, data + size) ? found : none;
        }
        if (marker == METADATA && length >= 6 && !memcmp(body, "Exif\0", 6)) {
            found.orientation = has_exif ? 0 : exif_orientation(body + 6, length - 6);
            has_exif = true;
            if (!found.orientation)
                return none;
        } else if (marker == METADATA && is_turned_in_xmp(body, body + length)) {
            return none;
        } else if (marker == ADOBE && length >= 12 && !memcmp(body, "Adobe", 5)) {
            is_ycbcr = is_ycbcr && body[11] == 1;
        } else if (marker >= BASELINE && marker <= PROGRESSIVE) {
            if (found.width || !is_ordinary_frame(body, length))
                return none;
            is_gray = body[5] == 1;
            found.height = number(body + 1, 2, true);
            found.width = number(body + 3, 2, true);
            if (!found.height || !found.width)
                return none;
        }
    }
    return none;
}

// Each segment says where the next one is, so the CPU would wait for memory once for each.
static void prefetch(PyObject *file) {
    const char *data = PyBytes_AsString(file);
    ssize_t size = PyBytes_Size(file);
    for (int at = 0; at < USUAL_HEADER && at < size; at += CACHE_LINE)
        __builtin_prefetch(data + at);
    __builtin_prefetch(data + size);
}

// Takes a list of `bytes`, and keeps the GIL: this needs so little time that to wait for it again
// would cost more.
void jpeg_headers(PyObject *files, int64_t count, Header *out) {
    for (int64_t row = 0; row < count; row++) {
        if (row + AHEAD < count)
            prefetch(PyList_GetItem(files, row + AHEAD));
        PyObject *file = PyList_GetItem(files, row);
        out[row] = header_of((const uint8_t *)PyBytes_AsString(file), PyBytes_Size(file));
    }
}
