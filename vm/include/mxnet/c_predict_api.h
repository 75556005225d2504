/* The binary interface of MXNet's prediction library, over libmx, so that programs written for it only need to relink.
 * Build with `pkg-config --cflags --libs mxnet_predict`. New programs are better served by mx.h.
 *
 * Each function returns 0, or -1 with a message in MXGetLastError(). One thread at a time may use a handle. */
#ifndef MXNET_C_PREDICT_API_H_
#define MXNET_C_PREDICT_API_H_

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
#define MXNET_DLL extern "C" __attribute__((visibility("default")))
#else
#define MXNET_DLL extern __attribute__((visibility("default")))
#endif

typedef uint32_t mx_uint;
typedef float mx_float;
typedef void *PredictorHandle;
typedef void *NDListHandle;
typedef void *NDArrayHandle;
typedef void (*PredMonitorCallback)(const char *name, NDArrayHandle array, void *context);

MXNET_DLL const char *MXGetLastError(void);

/* Takes the text of a -symbol.json file and the bytes of a .params file. `device_type` is 1 for the CPU and 2 for a
 * GPU. Input i is named names[i], and its shape runs from dims[starts[i]] up to dims[starts[i + 1]]. A file that lacks
 * a weight, bias or statistic is an error. */
MXNET_DLL int MXPredCreate(const char *json, const void *params, int params_size, int device_type, int device_id,
                           uint32_t num_inputs, const char **names, const uint32_t *starts, const uint32_t *dims,
                           PredictorHandle *out);

/* Also gives dtypes, by their codes, to some inputs or parameters. Other inputs are float32. */
MXNET_DLL int MXPredCreateEx(const char *json, const void *params, int params_size, int device_type, int device_id,
                             uint32_t num_inputs, const char **names, const uint32_t *starts, const uint32_t *dims,
                             uint32_t num_dtypes, const char **dtype_names, const int *dtypes, PredictorHandle *out);

/* The outputs are those of the nodes named, such as "fc1". */
MXNET_DLL int MXPredCreatePartialOut(const char *json, const void *params, int params_size, int device_type,
                                     int device_id, uint32_t num_inputs, const char **names, const uint32_t *starts,
                                     const uint32_t *dims, uint32_t num_outputs, const char **output_names,
                                     PredictorHandle *out);

/* Fills `out` with a predictor for each thread. They share one copy of the parameters. */
MXNET_DLL int MXPredCreateMultiThread(const char *json, const void *params, int params_size, int device_type,
                                      int device_id, uint32_t num_inputs, const char **names, const uint32_t *starts,
                                      const uint32_t *dims, int num_threads, PredictorHandle *out);

/* A predictor for other shapes, which shares the parameters and starts with copies of the inputs, cut short or followed
 * by zeros. The old one stays valid, and must be freed too. */
MXNET_DLL int MXPredReshape(uint32_t num_inputs, const char **names, const uint32_t *starts, const uint32_t *dims,
                            PredictorHandle handle, PredictorHandle *out);

/* The shape is valid until the next call with this handle. */
MXNET_DLL int MXPredGetOutputShape(PredictorHandle handle, uint32_t index, uint32_t **dims, uint32_t *rank);
MXNET_DLL int MXPredGetOutputType(PredictorHandle handle, uint32_t index, int *dtype);

/* Both copy `count` elements of the array's own dtype, whatever the pointer's type says. */
MXNET_DLL int MXPredSetInput(PredictorHandle handle, const char *name, const float *data, uint32_t count);
MXNET_DLL int MXPredGetOutput(PredictorHandle handle, uint32_t index, float *data, uint32_t count);

MXNET_DLL int MXPredForward(PredictorHandle handle);

/* The whole graph is step 0, so no steps are ever left. */
MXNET_DLL int MXPredPartialForward(PredictorHandle handle, int step, int *steps_left);

/* Always fails: only the rest of MXNet's C API could read the arrays that the callback would be given. */
MXNET_DLL int MXPredSetMonitorCallback(PredictorHandle handle, PredMonitorCallback callback, void *context,
                                       bool monitors_all);

MXNET_DLL int MXPredFree(PredictorHandle handle);

/* The arrays of a .params file, such as a mean image, as float32. What MXNDListGet gives lives as long as the list. */
MXNET_DLL int MXNDListCreate(const char *bytes, int size, NDListHandle *out, uint32_t *length);
MXNET_DLL int MXNDListGet(NDListHandle handle, uint32_t index, const char **name, const float **data,
                          const uint32_t **dims, uint32_t *rank);
MXNET_DLL int MXNDListFree(NDListHandle handle);

#endif
