#include "ndarray/io/identify.h"

#include <string.h>

#include "ndarray/base/error.h"

#define AT(offset, bytes) offset, sizeof(bytes) - 1, bytes

/* The first match wins, so the weakest signs come last. */
static const struct signature {
    size_t offset, length;
    const char *bytes, *kind;
} signatures[] = {
    {AT(0, "\x12\x01\0\0\0\0\0\0\0"), "an MXNet .params file"},
    {AT(0, "\x89MXLUA\r\n"), "an .mxlua model"},
    {AT(0, "version https://git-lfs"), "a Git LFS pointer (`git lfs pull` fetches the real file)"},
    {AT(0, "PK\x03\x04"), "a zip archive, such as a PyTorch checkpoint or an .npz file"},
    {AT(0, "GGUF"), "a GGUF file"},
    {AT(0, "lmgg"), "a model in ggml's format from before GGUF"},
    {AT(0, "tjgg"), "a model in ggml's format from before GGUF"},
    {AT(0, "././@PaxHeader"), "a tar archive, such as a checkpoint from PyTorch's first releases"},
    {AT(0, "DJL@"), "a parameter file of the Deep Java Library (DJL)"},
    {AT(0, "\0\x05\x16\x07"), "a macOS metadata file (the real one has the same name without \"._\")"},
    {AT(0, "\x93NUMPY"), "a NumPy .npy file"},
    {AT(0, "\xff\xd8\xff"), "a JPEG image"},
    {AT(0, "\x89PNG"), "a PNG image"},
    {AT(0, "GIF8"), "a GIF image"},
    {AT(0, "II*\0"), "a TIFF image"},
    {AT(0, "MM\0*"), "a TIFF image"},
    {AT(8, "WEBP"), "a WebP image"},
    {AT(4, "ftyphei"), "a HEIC image"},
    {AT(4, "ftypavif"), "an AVIF image"},
    {AT(8, "WAVE"), "a WAV file"},
    {AT(0, "fLaC"), "a FLAC file"},
    {AT(0, "ID3"), "an MP3 file"},
    {AT(0, "\xff\xfb"), "an MP3 file"},
    {AT(0, "OggS"), "an Ogg file"},
    {AT(8, "AIFF"), "an AIFF file"},
    {AT(4, "ftyp"), "an MP4 or M4A file"},
    {AT(0, "\x89HDF"), "an HDF5 file"},
    {AT(0, "\x0a\x23\xd7\xce"), "a RecordIO file"},
    {AT(0, "\x1f\x8b"), "a gzip archive (unpack it first)"},
    {AT(0, "\0\0\x08"), "an IDX file"},
    {AT(4, "\0\0\0\0{\""), "a safetensors file"},
    {AT(0, "\x80\x02"), "a Python pickle, such as an old PyTorch checkpoint or optimizer states"},
    {AT(0, "\x80\x03"), "a Python pickle"},
    {AT(0, "\x80\x04"), "a Python pickle"},
    {AT(0, "\x80\x05"), "a Python pickle"},
    {AT(0, "BM"), "a BMP image"},
    {AT(0, "<"), "HTML or XML, such as the error page of a failed download"},
    {AT(0, "{"), "JSON text"},
};

/* NULL for a kind that we do not know. */
static const char *identify(const void *head, size_t size) {
    if (size == 0) return "an empty file";
    for (const struct signature *s = signatures; s < signatures + MX_COUNT(signatures); s++)
        if (size >= s->offset + s->length && memcmp((const char *)head + s->offset, s->bytes, s->length) == 0)
            return s->kind;
    return NULL;
}

mx_status mx_refuse_kind(const char *expected, const void *head, size_t size) {
    const char *kind = identify(head, size);
    mx_error_set("expected %s, got %s", expected, kind ? kind : "one that starts with the bytes");
    for (size_t i = 0; !kind && i < size && i < 8; i++) mx_error_append(" %02x", ((const unsigned char *)head)[i]);
    return MX_ERR_FORMAT;
}
