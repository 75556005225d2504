#include "ndarray/io/identify.h"

#include <string.h>
#include <strings.h>

#include "ndarray/base/error.h"

static const char well_known[] =
    /* Arrays and models */
    ".params .safetensors .npy .npz .onnx .ort .gguf .ggml .mxlua .pt .pth .pt2 .t7 .pkl .pickle .joblib .h5 .hdf "
    ".hdf5 .keras .pb .pbtxt .tflite .mlmodel .caffemodel .msgpack .mat .nc .fits .zarr .rds .rdata "
    /* Tables and records */
    ".csv .tsv .tab .libsvm .svm .arff .mtx .xls .xlsx .ods .parquet .arrow .feather .avro .orc .db .sqlite .rec .idx "
    ".lst .tfrecord .tfrecords "
    /* Text and documents */
    ".txt .text .log .md .json .jsonl .ndjson .yaml .yml .toml .xml .htm .html .dot .gv .lua .py .ipynb .pdf .docx "
    /* Pictures and sound */
    ".png .jpg .jpeg .gif .bmp .tif .tiff .webp .avif .heic .ppm .pgm .exr .svg .wav .flac .mp3 .ogg .mp4 "
    /* Archives */
    ".gz .bz2 .xz .zst .lz4 .zip .7z .tar .tgz";

bool mx_has_extension(const char *path, const char *extensions) {
    const char *own = strrchr(path, '.');
    for (const char *at = extensions; own && *at; at += strspn(at, " ")) {
        const size_t length = strcspn(at, " ");
        if (strncasecmp(own, at, length) == 0 && own[length] == '\0') return true;
        at += length;
    }
    return false;
}

mx_status mx_check_extension(const char *path, const char *accepted) {
    if (mx_has_extension(path, accepted) || !mx_has_extension(path, well_known)) return MX_OK;
    return mx_fail(MX_ERR_ARGUMENT, "cannot save '%s': %s means another format; expected %s%s", path,
                   strrchr(path, '.'), strchr(accepted, ' ') ? "one of " : "", accepted);
}
